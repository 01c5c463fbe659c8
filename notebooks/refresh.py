"""Run the given notebooks whole, store their outputs in them, and print how long each took."""

import sys
import tempfile
import time

import nbclient
import nbformat

# TensorFlow's native log lines go to the terminal, and not into the cells.
_KERNEL_ARGUMENTS = ["--IPKernelApp.capture_fd_output=False"]


def drop_warnings(notebook: nbformat.NotebookNode) -> None:
    """Python's warnings name the files of the machine that ran the notebook."""
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]


def refresh(path: str) -> None:
    notebook, start = nbformat.read(path, as_version=4), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:  # A new one, so that no earlier run is resumed.
        nbclient.execute(notebook, folder, record_timing=False, extra_arguments=_KERNEL_ARGUMENTS)
    drop_warnings(notebook)
    nbformat.write(notebook, path)
    print(f"{path}: {(time.monotonic() - start) / 60:.1f} minutes")


if __name__ == "__main__":
    for path in sys.argv[1:]:
        refresh(path)
