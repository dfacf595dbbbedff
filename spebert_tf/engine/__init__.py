"""The engine: step, loop, optimiser, checkpoints and devices. It knows no paper."""
