"""Export the programs that the GPU tests run without executorch: python -m tests.gpu.make_programs"""

from tests.gpu import models
from tests.support.export import export

if __name__ == "__main__":
    for name in models.MODELS:
        (models.PROGRAMS / f"{name}.pte").write_bytes(export(models.build(name), models.inputs(name, 0)))
