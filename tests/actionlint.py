"""Run actionlint on the given files, installing it from conda-forge if PATH has none."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import rattler

PREFIX = Path(sys.prefix, "actionlint")


async def install():
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], ["actionlint"], virtual_packages=machine)
    await rattler.install(records, PREFIX, show_progress=False)


program = shutil.which("actionlint") or PREFIX / "bin" / "actionlint"
if not Path(program).exists():
    asyncio.run(install())
sys.exit(subprocess.call([program, *sys.argv[1:]]))
