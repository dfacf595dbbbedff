"""Says, before anything is installed, whether TensorFlow Text has wheels for this machine."""

import platform
import sys


def problem(system: str, machine: str, version: "tuple[int, ...]") -> str:
    if system == "Windows" or system.startswith(("MINGW", "MSYS", "CYGWIN")):
        return "TensorFlow Text has no Windows build. Install WSL2 (wsl --install) and work there."
    if system != "Linux" and (system, machine) != ("Darwin", "arm64"):
        return f"TensorFlow Text needs Linux or Apple Silicon, not {system} on {machine}."
    if not (3, 11) <= version[:2] <= (3, 13):
        return (
            f"spebert_tf needs Python 3.11 to 3.13, not {version[0]}.{version[1]}. "
            "Choose one with: make setup PYTHON=python3.12"
        )
    return ""


if __name__ == "__main__":
    sys.exit(problem(platform.system(), platform.machine(), sys.version_info[:2]) or None)
