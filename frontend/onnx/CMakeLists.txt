# Turns an ONNX model into source text and weights. It needs no MLIR.
#
# It decodes with protozero, which is only headers. Debian's libprotobuf cannot be linked statically into the Python
# extension, and as a shared library its symbols would meet those of the protobuf in ONNX, PyTorch or TensorFlow.
find_path(RNNC_PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)

add_library(rnnc_onnx STATIC
  arrays.cpp blocks.cpp boundary.cpp casts.cpp cell_printer.cpp cell_writer.cpp control_flow.cpp convolutions.cpp
  cumulative.cpp delays.cpp diagnosis.cpp einsum.cpp elementwise.cpp evaluation.cpp fed_pairs.cpp fixed_steps.cpp
  fold_scales.cpp gathers.cpp graph.cpp graph_reader.cpp import.cpp integers.cpp layer_ops.cpp layout_ops.cpp
  lookups.cpp loop_body.cpp loop_ops.cpp masks.cpp moves.cpp norms.cpp number_types.cpp open_squeezes.cpp outputs.cpp
  pads.cpp pools.cpp preparation.cpp products.cpp ranges.cpp recurrent_cell.cpp recurrent_ops.cpp reshape.cpp resize.cpp
  roles.cpp row_indices.cpp scans.cpp scatters.cpp search.cpp sequence_ops.cpp sizes.cpp spectra.cpp streams.cpp
  tensor_reader.cpp top_k.cpp torch_indexing.cpp totals.cpp translation.cpp value.cpp windows.cpp)
target_include_directories(rnnc_onnx SYSTEM PRIVATE ${RNNC_PROTOZERO_INCLUDE_DIR})
target_link_libraries(rnnc_onnx PUBLIC rnnc_support)
rnnc_own_headers(rnnc_onnx)
target_compile_options(rnnc_onnx PRIVATE -O1 -fvisibility=hidden)
rnnc_precompile(rnnc_onnx)
