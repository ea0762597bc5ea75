#include <algorithm>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <set>

#include "support/abi/plan_file.h"
#include "support/abi/specs.h"
#include "support/json_fields.h"

namespace rnnc::plan {
namespace {

constexpr int kMaxBlockThreads = 1024;
constexpr int kMaxClusterBlocks = 16;

Operand toOperand(const Json& json, const char* key) {
  if (json.is_string()) return json.get<std::string>();
  return toInteger(json, key, -kNoLimit - 1, kNoLimit);
}

Operand operandOf(const Fields& fields, const char* key) { return toOperand(fields.at(key), key); }

Matrix readMatrix(const Json& json, int64_t width) {
  const Fields fields(json);
  return {operandOf(fields, "address"), fields.integer("pitch", width, INT_MAX), fields.integer("stride")};
}

Gemm readGemm(const Fields& fields) {
  const bool outer = fields.has("outer");
  const int64_t units = fields.integer("units", 1, INT_MAX), depth = fields.integer("depth", 1, INT_MAX);
  const Precision precision = fields.choice(outer ? "outer" : "gemm", kPrecisionNames);
  if (precision == Precision::Int8) fail("a product cannot be in 'int8': its weights must be widened first");
  return {precision,
          operandOf(fields, "rows"),
          units,
          depth,
          fields.integer("count", 1, INT_MAX),
          readMatrix(fields.at("input"), outer ? units : depth),
          readMatrix(fields.at("weights"), depth),
          readMatrix(fields.at("result"), outer ? depth : units),
          outer};
}

Step readStep(const Json& json) {
  const Fields fields(json);
  if (fields.has("set")) {
    return Compute{fields.string("set"), fields.choice("op", kOperatorNames), operandOf(fields, "left"),
                   operandOf(fields, "right")};
  }
  if (fields.has("launch")) {
    return Launch{fields.string("launch"),
                  operandOf(fields, "blocks"),
                  static_cast<int>(fields.integer("threads", 1, kMaxBlockThreads)),
                  static_cast<int>(fields.integer("shared_bytes", 0, INT_MAX)),
                  fields.list("arguments", [](const Json& item) { return toOperand(item, "arguments"); }),
                  static_cast<int>(fields.integerOr(1, "cluster", 1, kMaxClusterBlocks)),
                  fields.flag("cooperative")};
  }
  if (fields.has("clear")) return Clear{operandOf(fields, "clear"), operandOf(fields, "bytes")};
  if (fields.has("gemm") || fields.has("outer")) return readGemm(fields);
  if (fields.has("for")) {
    return Loop{fields.string("for"),      operandOf(fields, "begin"),    operandOf(fields, "end"),
                operandOf(fields, "step"), fields.list("body", readStep), fields.integerOr(0, "replay")};
  }
  if (fields.has("stream")) return UseStream{static_cast<int>(fields.integer("stream", 0, kMostStreams - 1))};
  if (fields.has("record")) return Record{static_cast<int>(fields.integer("record", 0, kMostEvents - 1))};
  if (fields.has("wait")) return Wait{static_cast<int>(fields.integer("wait", 0, kMostEvents - 1))};
  fail(R"(a step must have "set", "launch", "clear", "gemm", "outer", "for", "stream", "record" or "wait")");
}

double readFill(const Json& json) {
  if (json.is_number()) return json.get<double>();
  if (json != "inf" && json != "-inf" && json != "nan") fail("\"fill\" must be a number");
  return std::strtod(json.get<std::string>().c_str(), nullptr);
}

TensorSpec readTensor(const Json& json) {
  const Fields fields(json);
  TensorSpec spec{.name = fields.string("name"),
                  .role = fields.choice("role", kRoleNames),
                  .shape = fields.list("shape", [](const Json& item) { return toInteger(item, "shape", 1, kNoLimit); }),
                  .perStep = fields.flag("per_step"),
                  .isToken = fields.has("token_limit")};
  if (spec.isToken) spec.tokenLimit = fields.integer("token_limit");
  if (fields.has("initializer")) spec.initializer = fields.choice("initializer", kInitializerNames);
  if (fields.has("fill")) spec.fill = readFill(fields.at("fill"));

  const size_t rank = Shape(spec.shape).rank();
  const bool rankFits = hasFixedShape(spec) ? rank >= 1 && rank <= 3 : rank == (spec.isToken ? 0 : 1);
  const bool rateFits = spec.role == Role::Output || spec.perStep == (spec.role == Role::Input);
  const bool typeFits = !spec.isToken || spec.role == Role::Input || spec.role == Role::Static;
  if (!rankFits || !rateFits || !typeFits) fail("the shape or type of {} does not suit its role", quote(spec.name));
  return spec;
}

std::vector<std::string> readNames(const Fields& fields, const char* key) {
  if (!fields.has(key)) return {};
  return fields.list(key, [](const Json& item) {
    if (!item.is_string()) fail("a name must be a string");
    return item.get<std::string>();
  });
}

Signature readSignature(const Fields& fields) {
  Signature signature{.cell = fields.string("cell"),
                      .sizes = {},
                      .tensors = fields.list("tensors", readTensor),
                      .frozen = readNames(fields, "frozen"),
                      .unused = readNames(fields, "unused")};
  const Json& sizes = fields.at("sizes");
  if (!sizes.is_object()) fail("\"sizes\" must be an object");
  for (auto size = sizes.begin(); size != sizes.end(); ++size) {
    signature.sizes.emplace_back(size.key(), toInteger(size.value(), "sizes", 1, kNoLimit));
  }
  std::set<std::string_view> names{kLengthsName};
  for (const TensorSpec& spec : signature.tensors) {
    if (!names.insert(spec.name).second) fail("the tensor name {} is taken", quote(spec.name));
  }
  if (std::ranges::none_of(signature.tensors, isModelInput)) fail("there is no input");
  return signature;
}

Packing readPacking(const Json& json) {
  const Fields fields(json);
  return {fields.string("name"), fields.integer("bytes"), fields.list("prepare", readStep)};
}

std::array<int64_t, 2> readBatches(const Json& json) {
  if (!json.is_array() || json.size() != 2) fail("it must be a list of a first and a last batch");
  return {toInteger(json[0], "first", 1, kNoLimit), toInteger(json[1], "last", 1, kNoLimit)};
}

Variant readVariant(const Json& json) {
  const Fields fields(json);
  return {fields.string("schedule"),
          fields.string("packing"),
          static_cast<int>(fields.integer("min_arch", 0, INT_MAX)),
          static_cast<int>(fields.integer("shared_bytes", 0, INT_MAX)),
          fields.integerOr(kNoLimit, "max_batch"),
          fields.list("measure", readStep),
          fields.list("run", readStep),
          static_cast<int>(fields.integerOr(0, "min_multiprocessors", 0, INT_MAX)),
          fields.has("except_batches") ? fields.list("except_batches", readBatches) : Variant().exceptBatches};
}

Plan readOnePlan(const Fields& fields, Check check) {
  Plan plan{readSignature(fields), fields.choice("precision", kPrecisionNames), fields.list("packings", readPacking),
            fields.list("variants", readVariant)};
  if (plan.variants.empty()) fail("there is no variant");
  check(plan);
  return plan;
}

Plan readPlan(std::string_view text, Check check) {
  const Json json = parseJson(text);
  const Fields fields(json);
  Plan plan = readOnePlan(fields, check);
  if (!fields.has("backward")) return plan;
  try {
    plan.backward = std::make_shared<Plan>(readOnePlan(Fields(fields.at("backward")), check));
  } catch (const Error& error) {
    fail("backward: {}", error.what());
  }
  return plan;
}

}  // namespace

Plan parse(std::string_view modelCu, Check check) {
  const size_t opening = modelCu.rfind(kOpening);
  if (opening == std::string_view::npos)
    fail("there is no launch plan: rnnc did not write this file, or it is cut short");
  std::string_view rest = modelCu.substr(opening + kOpening.size());

  int version = 0;
  rest.remove_prefix(std::from_chars(rest.data(), rest.data() + rest.size(), version).ptr - rest.data());
  if (version < kFirstVersion || version > kLatestVersion) {
    fail("the launch plan has version {}, but this rnnc reads versions {} to {}; compile the model again", version,
         kFirstVersion, kLatestVersion);
  }
  const size_t closing = rest.find(kClosing);
  if (closing == std::string_view::npos) fail("the launch plan is cut short");
  try {
    return readPlan(rest.substr(0, closing), check);
  } catch (const Error& error) {
    fail("the launch plan is malformed: {}", error.what());
  }
}

}  // namespace rnnc::plan
