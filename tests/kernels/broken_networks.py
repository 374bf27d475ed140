"""Open3D's particle network, with faults that begin late or show only in a graph."""

from dataclasses import replace

import opfuzz
from opfuzz.target import Binding
from opfuzz.targets.open3d import OPEN3D


def register(name, spoil):
    def particle_network():
        import tensorflow as tf

        from opfuzz.targets.open3d.network import ParticleNetwork

        class Spoilt(ParticleNetwork):
            calls = tf.Variable(0)

            def __call__(self, sample):
                out, seen = super().__call__(sample)
                return spoil(tf, out, self.calls), seen

        return Spoilt()

    binding = Binding(op="particle_network", function=particle_network)
    opfuzz.register(replace(OPEN3D, name=name, ops=[binding]))


def late_nan(tf, out, calls):
    if tf.executing_eagerly():
        return out
    return out * tf.where(calls.assign_add(1) == 7, float("nan"), 1.0)


register("late_nan", late_nan)
register("other_in_a_graph", lambda tf, out, calls: out if tf.executing_eagerly() else out * 1.1)
