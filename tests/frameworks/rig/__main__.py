import os
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).parent.parent)

import rig  # noqa: E402

if len(sys.argv) < 2:
    sys.exit(rig.__doc__)
os.execve(sys.executable, [sys.executable, *sys.argv[2:]], rig.environment(Path(sys.argv[1])))
