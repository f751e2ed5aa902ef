"""Installs the lowest release that setup.cfg allows of each dependency: python -m tests.lowest

It changes the environment that it runs in, so it is meant for one of tox's.
"""

import argparse
import configparser
import subprocess
import sys
from pathlib import Path


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    config = configparser.ConfigParser()
    config.read(Path(__file__).parent.parent / "setup.cfg")
    bounds = config["options"]["install_requires"] + config["options.extras_require"]["prometheus"]
    pins = [bound.split(",")[0].replace(">=", "==") for bound in bounds.split()]
    print(*pins, flush=True)
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *pins], check=True)


if __name__ == "__main__":
    main()
