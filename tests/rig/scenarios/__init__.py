"""What tests/test_rig.py runs in the guest."""
