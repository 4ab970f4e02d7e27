import shutil
import subprocess
from pathlib import Path

import pytest
import tensorflow as tf

ROOT = Path(__file__).parents[2]
HEADER = "rlops/cc/glue/tf_c_api.h"


@pytest.mark.skipif(not (ROOT / HEADER).exists(), reason="needs the source tree")
@pytest.mark.skipif(not shutil.which("c++"), reason="needs a compiler")
def test_our_declarations_equal_those_of_tensorflow():
    source = "".join(
        f'#include "{path}"\n' for path in ("tensorflow/c/kernels.h", "tensorflow/c/ops.h", HEADER)
    )
    command = ["c++", "-std=c++17", "-fsyntax-only", "-DRLOPS_TENSORFLOW_HEADERS", "-xc++", "-"]
    includes = [f"-I{ROOT}", f"-I{tf.sysconfig.get_include()}"]
    result = subprocess.run(command + includes, input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
