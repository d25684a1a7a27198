"""loader.py FILE ADVICE: maps a file that is not cached, and touches each page in turn."""

import mmap
import os
import sys
import time

PAGES_PER_SECOND = 2000  # so that a small file lasts as long as a large model

with open(sys.argv[1], "rb") as file:
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    weights = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    weights.madvise(getattr(mmap, sys.argv[2]))
    for page in range(len(weights) // mmap.PAGESIZE):
        weights[page * mmap.PAGESIZE]
        if page % 100 == 0:
            time.sleep(100 / PAGES_PER_SECOND)
time.sleep(600)
