"""Distances measured on QEMU 7.2's Cortex-M55 and Cortex-M4, with ExecuTorch cff6f4d and CMSIS-NN dbf45db.

Each call was run with its result at every aligned distance below its operand, on several inputs.
"""

from tests.cortex_m.calls import Elementwise, Window
from tests.support.int8_layers import convolution

DEPTHWISE = "depthwise_conv2d"

# For the M55 and then the M4: the least distance that gave the right bytes, and the least from which all did.
MEASURED = [
    (Window(6, 7, convolution(3, 8)), (224, 224), (224, 224)),
    (Window(9, 7, convolution(8, 5, stride=(2, 2))), (0, 0), (0, 0)),
    (Window(7, 6, convolution(4, 4, dilation=(2, 3))), (60, 60), (60, 60)),
    (Window(4, 3, convolution(5, 2, padding=(4, 3))), (59, 59), (61, 61)),
    (Window(5, 5, convolution(4, 6, padding=(0, 1)), 4), (36, 36), (40, 40)),
    (Window(5, 5, convolution(4, 6), 4), (56, 56), (60, 60)),
    (Window(5, 5, convolution(4, 6, groups=2)), (145, 145), (145, 145)),
    (Window(5, 6, convolution(8, 13, (1, 1))), (171, 171), (389, 389)),
    (Window(5, 5, convolution(16, 6, (1, 1))), (23, 23), (148, 148)),
    (Window(7, 11, convolution(4, 12, (1, 1), (2, 2))), (47, 47), (70, 70)),
    (Window(1, 23, convolution(4, 7, (1, 5))), (77, 77), (74, 74)),
    (Window(1, 18, convolution(8, 8, (1, 3), padding=(0, 0))), (31, 31), (0, 0)),
    (Window(1, 19, convolution(3, 4, (1, 3))), (19, 19), (21, 21)),
    (Window(6, 5, convolution(9, 9, kind=DEPTHWISE)), (54, 54), (54, 54)),
    (Window(7, 7, convolution(6, 6, (5, 5), (2, 2), kind=DEPTHWISE)), (24, 24), (30, 30)),
    (Window(4, 6, convolution(8, 8, padding=(0, 1), kind=DEPTHWISE), 3), (8, 8), (8, 8)),
    (Window(4, 3, convolution(130, 130, kind=DEPTHWISE)), (520, 1430), (520, 520)),
    (Window(6, 6, convolution(5, 5, dilation=(2, 2), kind=DEPTHWISE)), (70, 70), (70, 70)),
    (Window(5, 5, convolution(3, 9, kind=DEPTHWISE)), (168, 168), (168, 168)),
    (Window(5, 5, convolution(2, 8, kind=DEPTHWISE)), (159, 159), (159, 159)),
    (Window(6, 7, convolution(1, 12, kind=DEPTHWISE)), (448, 448), (467, 467)),
    (Window(6, 5, convolution(19, 19, kind="max_pool2d")), (114, 114), (114, 114)),
    (Window(6, 6, convolution(8, 8, (2, 2), (2, 2), kind="max_pool2d")), (0, 0), (0, 0)),
    (Window(6, 5, convolution(19, 19, kind="avg_pool2d")), (114, 114), (114, 114)),
    (Window(6, 6, convolution(8, 8, (2, 2), (2, 2), kind="avg_pool2d")), (0, 0), (0, 0)),
    (Elementwise("quantize_per_tensor", 77), (0, 0), (0, 0)),
    (Elementwise("dequantize_per_tensor", 64), (144, 144), (192, 192)),
    (Elementwise("dequantize_per_tensor", 77), (228, 228), (228, 228)),
    (Elementwise("quantized_add", 39), (0, 0), (0, 0)),
    (Elementwise("quantized_mul", 39), (0, 0), (0, 0)),
]
