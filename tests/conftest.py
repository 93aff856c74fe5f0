import os

# On a busy machine, threads that wait for each other make hundreds of tiny updates many times slower. Set before torch
# is imported, this holds in fixtures of any scope and in every process that a test starts.
os.environ["OMP_NUM_THREADS"] = "1"
