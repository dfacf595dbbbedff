"""Measures spebert_tf on this machine. Run nothing else meanwhile.

Each module gives the figures of the page of docs/measurements that has its name. The peers come
with `pip install '.[benchmark]'`, and the tasks from $SPEBERT_DATA_DIR.

To add a benchmark, write a module here, and mark its functions with `harness.part`.
"""
