# Turns an ONNX model into source text and weights. It needs no MLIR.
#
# It decodes with protozero, which is only headers. Debian's libprotobuf cannot be linked statically into the Python
# extension, and as a shared library its symbols would meet those of the protobuf in ONNX, PyTorch or TensorFlow.
find_path(RNNC_PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
find_file(RNNC_ONNX_SCHEMA NAMES onnx.proto onnx-ml.proto PATH_SUFFIXES onnx REQUIRED)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${RNNC_ONNX_SCHEMA})

# Each message of the schema becomes a namespace, which holds the numbers of its fields and of its enums' values.
file(READ ${RNNC_ONNX_SCHEMA} schema)
string(REGEX REPLACE "//[^\n]*" "" schema "${schema}")
string(REGEX REPLACE "\n *(syntax|package|option|reserved) [^\n]*" "" schema "${schema}")
string(REGEX REPLACE "\n *message " "\nnamespace " schema "${schema}")
string(REGEX REPLACE "\n *(enum|oneof) " "\ninline namespace of_" schema "${schema}")
string(REGEX REPLACE "\n[A-Za-z0-9_. ]* ([A-Za-z0-9_]+) *= *([0-9A-Fa-fx]+)[^;\n]*;" "\nconstexpr int \\1 = \\2;"
       schema "${schema}")
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/onnx_schema.inc CONTENT "${schema}" @ONLY)

add_library(rnnc_onnx STATIC
  boundary.cpp casts.cpp cell_writer.cpp diagnosis.cpp elementwise.cpp evaluation.cpp fixed_steps.cpp graph.cpp
  graph_reader.cpp import.cpp index_ops.cpp layer_ops.cpp layout_ops.cpp number_types.cpp open_squeezes.cpp outputs.cpp
  preparation.cpp recurrent_cell.cpp recurrent_ops.cpp reshape.cpp roles.cpp translation.cpp value.cpp)
target_include_directories(rnnc_onnx SYSTEM PRIVATE ${RNNC_PROTOZERO_INCLUDE_DIR} ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(rnnc_onnx PUBLIC rnnc_support)
rnnc_own_headers(rnnc_onnx)
target_compile_options(rnnc_onnx PRIVATE -O1 -fvisibility=hidden)
rnnc_precompile(rnnc_onnx)
