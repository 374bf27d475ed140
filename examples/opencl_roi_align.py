"""roi_align in OpenCL C, and one that reads the wrong pixel at the image's right edge.

opfuzz run examples/opencl_roi_align.py

It needs pyopencl and an OpenCL driver, such as PoCL. PYOPENCL_CTX chooses among several.
"""

from functools import cache

import numpy as np
import pyopencl as cl

import opfuzz

SOURCE = """
float sample(global const float *image, int height, int width, float y, float x) {
    if (y < -1 || y > height || x < -1 || x > width) return 0;
    y = clamp(y, 0.0f, height - 1.0f);
    x = clamp(x, 0.0f, LAST_X);
    int top = y, left = min((int)x, width - 1);
    int bottom = min(top + 1, height - 1), right = min(left + 1, (int)LAST_X);
    float down = y - top, along = x - left;
    global const float *above = image + top * width, *below = image + bottom * width;
    float upper = (1 - along) * above[left] + along * above[right];
    float lower = (1 - along) * below[left] + along * below[right];
    return (1 - down) * upper + down * lower;
}

kernel void roi_align(global const float *x, global const float *rois, global float *out, int count,
                      int channels, int height, int width, int rows, int columns,
                      float scale, int ratio, int aligned) {
    int place = get_global_id(0);
    if (place >= count) return;
    int column = place % columns, row = place / columns % rows;
    int channel = place / columns / rows % channels;
    global const float *roi = rois + 5 * (place / columns / rows / channels);
    global const float *image = x + ((long)roi[0] * channels + channel) * height * width;

    float2 start = (float2)(roi[1], roi[2]) * scale - 0.5f * aligned;
    float2 size = (float2)(roi[3], roi[4]) * scale - 0.5f * aligned - start;
    float2 bin = (aligned ? size : fmax(size, 1.0f)) / (float2)(columns, rows);
    int2 samples = ratio > 0 ? (int2)ratio : convert_int2(ceil(bin));
    float total = 0;
    for (int down = 0; down < samples.y; down++)
        for (int along = 0; along < samples.x; along++) {
            float2 within = ((float2)(along, down) + 0.5f) * bin / convert_float2(samples);
            float2 at = start + (float2)(column, row) * bin + within;
            total += sample(image, height, width, at.y, at.x);
        }
    out[place] = total / max(samples.x * samples.y, 1);
}
"""
# With a fixed size for work-groups, PoCL compiles the kernel only once.
GROUP = 64


@cache
def compiled(last_x):
    """Made at the first call, not on import: the process that searches imports this file too."""
    context = cl.create_some_context(interactive=False)
    program = cl.Program(context, f"#define LAST_X ({last_x})\n{SOURCE}").build()
    return cl.CommandQueue(context), program.roi_align


def launch(last_x, x, rois, output_size, spatial_scale, sampling_ratio, aligned):
    out = np.empty((len(rois), x.shape[1], *output_size), np.float32)
    if not out.size:
        return out
    queue, kernel = compiled(last_x)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
    # On a CPU the kernel then works in these very arrays, where the `memory` property sees it.
    arrays = np.ascontiguousarray(x), np.ascontiguousarray(rois), out
    buffers = [cl.Buffer(queue.context, flags, hostbuf=array) for array in arrays]
    sides = map(np.int32, (out.size, *x.shape[1:], *output_size))
    options = np.float32(spatial_scale), np.int32(sampling_ratio), np.int32(aligned)
    kernel(queue, [-(-out.size // GROUP) * GROUP], [GROUP], *buffers, *sides, *options)
    cl.enqueue_copy(queue, out, buffers[-1])
    return out


@opfuzz.kernel("roi_align", framework="numpy")
def right_roi_align(x, rois, **attrs):
    return launch("width - 1.0f", x, rois, **attrs)


@opfuzz.kernel("roi_align", framework="numpy")
def wrong_roi_align(x, rois, **attrs):
    """A sample in the last column is mixed with the first pixel of the next row."""
    return launch("width + 0.0f", x, rois, **attrs)
