"""Module sensors, the BMC, EDAC and SMBIOS through the kernel's own drivers; and captures."""

import io
import tarfile
from base64 import b64decode

import pytest

from tests.rig.machine import AS_NOBODY
from tests.rig.scenarios.controllers import calm, finding
from tests.support.running import values

FILLED = ("A1", "B1", "C1", "E1", "F1", "G1")
SIZES = {f"DIMM_{slot}": 32 << 30 for slot in FILLED}
SERIAL_NUMBERS = [b"%08X" % index for index in (0, 1, 2, 4, 5, 6)]


def temperatures(status, source):
    found = values(status, "dimm_temperature_celsius", "source", "dimm")
    return {dimm: celsius for (kind, dimm), celsius in found.items() if kind == source}


class TestSensors:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def _hardware(guest):
        guest.fit_controllers(2)
        guest.run("rig-hw jc42; rig-hw bmc; rig-hw imc-temp 7f:14.1 52")
        guest.run("rig-hw jc42-temp 0x19 77; rig-hw bmc-temp 2 76")
        with guest.daemon({"interval": 2, "collectors": {"latency": "off"}}, "-E SUDO_UID=65534"):
            yield
        calm(guest, "7f:14.1")
        guest.run("modprobe -r jc42 i2c-stub ipmi_devintf")

    @staticmethod
    def warning_of(guest, dimm):
        def about(status):
            return [each for each in status["findings"] if each["subject"] == dimm]

        (warning,) = about(guest.until(about))
        assert warning["id"] == "dimm_heating"
        return warning

    def test_jc42(self, guest):
        found = temperatures(guest.until(lambda s: temperatures(s, "jc42")), "jc42")
        assert {name[-2:]: celsius for name, celsius in found.items()} == {"18": 45, "19": 77}
        assert "+77.0" in guest.run(self.warning_of(guest, max(found))["verify"])

    def test_ecc_errors_land_on_the_right_dimm(self, guest):
        guest.until(lambda s: values(s, "dimm_corrected_errors_total", "dimm"))
        name = "SrcID#1_Ha#1"  # the second controller's second channel is the socket's fourth
        path = guest.run(f"grep -l '{name}' /sys/devices/system/edac/mc/mc?/mc_name")
        guest.run(f"rig-hw edac ce {path.split('/')[-2].removeprefix('mc')} 1 5")
        status = guest.until(lambda s: finding(s, "ecc_errors"))
        counts = values(status, "dimm_corrected_errors_total", "dimm")
        assert {dimm: n for dimm, n in counts.items() if n} == {"socket1/channel3/slot0": 5}
        errors = finding(status, "ecc_errors")
        assert (errors["subject"], errors["severity"]) == ("socket1/channel3/slot0", "warning")
        assert "dimm_ce_count:5" in guest.run(errors["verify"])

    def test_inventory_as_root(self, guest):
        status = guest.until(lambda s: values(s, "dimm_size_bytes", "locator"))
        assert values(status, "dimm_size_bytes", "locator") == SIZES
        assert set(values(status, "dimm_ranks", "locator").values()) == {4}

    def test_inventory_and_jc42_without_root(self, guest):
        assert guest.attempt(f"{AS_NOBODY} cat /sys/firmware/dmi/tables/DMI").status
        code, status = guest.check("--no-daemon --window 1", AS_NOBODY)
        assert values(status, "dimm_size_bytes", "locator") == SIZES
        assert (code, len(temperatures(status, "jc42"))) == (1, 2)
        assert status["collectors"]["bmc"]["state"] == "denied"

    def test_a_capture_reads_the_same_and_holds_no_serial_number(self, guest):
        guest.run("hwmon capture /tmp/capture.tar.gz")
        _, captured = guest.check("--root /tmp/capture.tar.gz --window 1", AS_NOBODY)
        live = guest.status()
        assert temperatures(captured, "imc")["socket0/channel1/slot0"] == 52
        for source in ("imc", "jc42"):
            assert temperatures(captured, source) == temperatures(live, source)
        assert values(captured, "dimm_size_bytes", "locator") == SIZES

        table = b64decode(guest.run("base64 /sys/firmware/dmi/tables/DMI"))
        assert all(serial in table for serial in SERIAL_NUMBERS)
        packed = io.BytesIO(b64decode(guest.run("base64 /tmp/capture.tar.gz")))
        with tarfile.open(fileobj=packed) as archive:
            content = b"".join(archive.extractfile(m).read() for m in archive if m.isfile())
        assert b"RIG-32G-4R" in content
        assert not [serial for serial in SERIAL_NUMBERS[1:] if serial in content]

    def test_bmc(self, guest):
        found = temperatures(guest.until(lambda s: temperatures(s, "ipmi")), "ipmi")
        assert found == {f"DIMM{slot}": 45 for slot in FILLED} | {"DIMMB1": 76}
        assert "76 degrees C" in guest.run(self.warning_of(guest, "DIMMB1")["verify"])
