// The numbers of the fields and values of onnx.proto that rnnc reads. Protobuf never lets such a number change.
#pragma once

// NOLINTBEGIN(readability-identifier-naming): the names are the schema's.
namespace rnnc::onnx::schema {

struct ModelProto {
  static constexpr int graph = 7, opset_import = 8, functions = 25;
};
struct FunctionProto {
  static constexpr int name = 1, input = 4, output = 5, node = 7, opset_import = 9, domain = 10, attribute_proto = 11,
                       overload = 13;
};
struct OperatorSetIdProto {
  static constexpr int domain = 1, version = 2;
};
struct GraphProto {
  static constexpr int node = 1, initializer = 5, input = 11, output = 12, value_info = 13, sparse_initializer = 15;
};
struct NodeProto {
  static constexpr int input = 1, output = 2, name = 3, op_type = 4, attribute = 5, domain = 7, overload = 8;
};
struct ValueInfoProto {
  static constexpr int name = 1, type = 2;
};
struct TypeProto {
  /// Each is a field of the one before, but for `elem_type`, which stands beside `shape`.
  static constexpr int tensor_type = 1, elem_type = 1, shape = 2, dim = 1, dim_value = 1, dim_param = 2;
  static constexpr int sequence_type = 4;
};
struct StringStringEntryProto {
  static constexpr int key = 1, value = 2;
};
struct AttributeProto {
  static constexpr int name = 1, f = 2, i = 3, s = 4, t = 5, g = 6, floats = 7, ints = 8, strings = 9, type = 20,
                       ref_attr_name = 21, sparse_tensor = 22;
  static constexpr int FLOAT = 1, INT = 2;
};
struct SparseTensorProto {
  static constexpr int values = 1, indices = 2, dims = 3;
};
struct TensorProto {
  static constexpr int dims = 1, data_type = 2, float_data = 4, int32_data = 5, int64_data = 7, name = 8, raw_data = 9,
                       double_data = 10, uint64_data = 11, external_data = 13, data_location = 14;
  static constexpr int FLOAT = 1, UINT8 = 2, INT8 = 3, UINT16 = 4, INT16 = 5, INT32 = 6, INT64 = 7, BOOL = 9,
                       FLOAT16 = 10, DOUBLE = 11, UINT32 = 12, UINT64 = 13, BFLOAT16 = 16;
  static constexpr int EXTERNAL = 1;
};

}  // namespace rnnc::onnx::schema
// NOLINTEND(readability-identifier-naming)
