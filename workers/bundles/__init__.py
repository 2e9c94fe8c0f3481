"""Packs an ONNX case into a bundle: a small zip in ONNX's test-data layout, whose manifest names any large files.

files, skimming, protos   read a folder, a zip or an upload, and the model in it, without holding its weights
arrays, inputs, loose     take tensors from .npy and .npz files
generating                makes inputs for given shapes
signatures                checks that tensors, or another model, fit a model
data_sets, packing        make the bundle
finishing                 adds the expected outputs that a runner made to an unfinished bundle
"""

from workers.bundles.files import BundleError, LargeFile, Source
from workers.bundles.finishing import Unfinished, check_finished, finish, read_unfinished
from workers.bundles.generating import Shapes, check_generable, generate_inputs, input_choices, inputs_in_words
from workers.bundles.inputs import InputFiles, read_inputs
from workers.bundles.packing import OnnxBundle, pack_case
from workers.bundles.protos import read_graph
from workers.bundles.signatures import check_reference, fit_inputs, fit_outputs
from workers.harness.onnx_case import MODEL, REFERENCE_MODEL
from workers.shared.manifest import MAX_BYTES, large_files, lay_out

__all__ = [
    "MAX_BYTES", "MODEL", "REFERENCE_MODEL", "BundleError", "InputFiles", "LargeFile", "OnnxBundle", "Shapes", "Source",
    "Unfinished", "check_finished", "check_generable", "check_reference", "finish", "fit_inputs", "fit_outputs",
    "generate_inputs", "input_choices", "inputs_in_words", "large_files", "lay_out", "pack_case", "read_graph",
    "read_inputs", "read_unfinished",
]  # fmt: skip
