"""Executes sm_90 machine code (SASS) on the CPU, counts it, and models its time."""
