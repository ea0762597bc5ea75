#include "support/abi/plan_file.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <cmath>
#include <set>

#include "support/abi/specs.h"
#include "support/json_fields.h"

namespace rnnc::plan {
namespace {

/// Each version only adds to the one before, so one list of fields reads them all.
constexpr int kFirstVersion = 1, kLatestVersion = 4;
constexpr std::string_view kOpening = "/* rnnc plan, version ", kClosing = "*/";
constexpr Spellings<Operator, 7> kOperatorNames{{"add", "sub", "mul", "div", "rem", "min", "max"}};
constexpr int kMaxBlockThreads = 1024, kMaxClusterBlocks = 16;
/// T and B take the other two.
constexpr size_t kMaxAxes = Shape::kMaxRank - 2;
/// Inside a model, a token state is a float.
constexpr int64_t kExactIntegers = int64_t{1} << 24;

void joinOperand(Field field, Operand& operand) {
  if (field.reads && field.json.is_string()) operand = std::string();
  if (auto* name = std::get_if<std::string>(&operand)) return field.string(*name);
  field.integer(std::get<int64_t>(operand), INT64_MIN);
}

void joinStep(Field field, Step& step);

void join(Field field, Compute& step) {
  field["set"].string(step.result);
  field["op"].choice(step.op, kOperatorNames);
  joinOperand(field["left"], step.left);
  joinOperand(field["right"], step.right);
}

void join(Field field, Launch& step) {
  field["launch"].string(step.kernel);
  joinOperand(field["blocks"], step.blocks);
  field["threads"].integer(step.threads, 1, kMaxBlockThreads);
  field["shared_bytes"].integer(step.sharedBytes);
  if (field.holds("cluster", step.cluster != 1)) field["cluster"].integer(step.cluster, 1, kMaxClusterBlocks);
  field.flag("cooperative", step.cooperative);
  field["arguments"].list(step.arguments, joinOperand);
}

void join(Field field, Clear& step) {
  joinOperand(field["clear"], step.address);
  joinOperand(field["bytes"], step.bytes);
}

void join(Field field, Matrix& matrix, int64_t width) {
  joinOperand(field["address"], matrix.address);
  field["pitch"].integer(matrix.pitch, width, INT_MAX);
  field["stride"].integer(matrix.stride);
}

void join(Field field, Gemm& step) {
  step.outer = field.holds("outer", step.outer);
  field[step.outer ? "outer" : "gemm"].choice(step.precision, kPrecisionNames);
  if (step.precision == Precision::Int8) fail("a product cannot be in 'int8': its weights must be widened first");
  joinOperand(field["rows"], step.rows);
  field["units"].integer(step.units, 1, INT_MAX);
  field["depth"].integer(step.depth, 1, INT_MAX);
  field["count"].integer(step.count, 1, INT_MAX);
  join(field["input"], step.input, step.outer ? step.units : step.depth);
  join(field["weights"], step.weights, step.depth);
  join(field["result"], step.result, step.outer ? step.depth : step.units);
}

void join(Field field, Loop& step) {
  field["for"].string(step.counter);
  joinOperand(field["begin"], step.begin);
  joinOperand(field["end"], step.end);
  joinOperand(field["step"], step.step);
  if (field.holds("replay", step.replay != 0)) field["replay"].integer(step.replay);
  field["body"].list(step.body, joinStep);
}

void join(Field field, UseStream& step) { field["stream"].integer(step.number, 0, kMostStreams - 1); }
void join(Field field, Record& step) { field["record"].integer(step.event, 0, kMostEvents - 1); }
void join(Field field, Wait& step) { field["wait"].integer(step.event, 0, kMostEvents - 1); }

Step kindOfStep(const Json& json) {
  if (json.contains("set")) return Compute();
  if (json.contains("launch")) return Launch();
  if (json.contains("clear")) return Clear();
  if (json.contains("gemm") || json.contains("outer")) return Gemm();
  if (json.contains("for")) return Loop();
  if (json.contains("stream")) return UseStream();
  if (json.contains("record")) return Record();
  if (json.contains("wait")) return Wait();
  fail(R"(a step must have "set", "launch", "clear", "gemm", "outer", "for", "stream", "record" or "wait")");
}

void joinStep(Field field, Step& step) {
  if (field.reads) step = kindOfStep(field.json);
  std::visit([&](auto& kind) { join(field, kind); }, step);
}

/// JSON has no number for an infinity.
void joinFill(Field field, double& fill) {
  const Json& json = field.json;
  if (field.reads ? json.is_number() : std::isfinite(fill)) return field.join(fill, true, "");
  std::string text = fmt::format("{}", fill);
  field.join(text, json == "inf" || json == "-inf" || json == "nan", "a number");
  fill = std::strtod(text.c_str(), nullptr);
}

void joinTensor(Field field, TensorSpec& spec) {
  field["name"].string(spec.name);
  field["role"].choice(spec.role, kRoleNames);
  field["shape"].list(spec.shape, [](Field item, int64_t& dimension) { item.integer(dimension, 1); });
  field.flag("per_step", spec.perStep);
  if (field.holds("period", spec.period != 1)) field["period"].integer(spec.period, 1);
  spec.isToken = field.holds("token_limit", spec.isToken);
  if (spec.isToken) field["token_limit"].integer(spec.tokenLimit);
  if (field.holds("initializer", spec.initializer != Initializer::Fill)) {
    field["initializer"].choice(spec.initializer, kInitializerNames);
  }
  if (field.holds("fill", spec.fill != 0)) joinFill(field["fill"], spec.fill);
}

void joinPacking(Field field, Packing& packing) {
  field["name"].string(packing.name);
  field["bytes"].integer(packing.bytes);
  field["prepare"].list(packing.prepare, joinStep);
}

void joinBatches(Field field, std::array<int64_t, 2>& batches) {
  if (field.reads && (!field.json.is_array() || field.json.size() != 2)) {
    fail("it must be a list of a first and a last batch");
  }
  Field{field.json[0], field.reads, "first"}.integer(batches[0], 1);
  Field{field.json[1], field.reads, "last"}.integer(batches[1], 1);
}

void joinVariant(Field field, Variant& variant) {
  field["schedule"].string(variant.schedule);
  field["packing"].string(variant.packing);
  field["min_arch"].integer(variant.minArch);
  field["shared_bytes"].integer(variant.sharedBytes);
  if (field.holds("min_multiprocessors", variant.minMultiprocessors != 0)) {
    field["min_multiprocessors"].integer(variant.minMultiprocessors);
  }
  if (field.holds("max_batch", variant.maxBatch != INT64_MAX)) field["max_batch"].integer(variant.maxBatch);
  if (field.holds("except_batches", !variant.exceptBatches.empty())) {
    field["except_batches"].list(variant.exceptBatches, joinBatches);
  }
  field["measure"].list(variant.measure, joinStep);
  field["run"].list(variant.run, joinStep);
}

/// All but the backward program.
void joinProgram(Field field, Plan& plan) {
  Signature& signature = plan.signature;
  field["cell"].string(signature.cell);
  field["sizes"].sizes(signature.sizes, 1);
  field["precision"].choice(plan.precision, kPrecisionNames);
  if (field.holds("frozen", !signature.frozen.empty())) field["frozen"].list(signature.frozen, &Field::string);
  if (field.holds("unused", !signature.unused.empty())) field["unused"].list(signature.unused, &Field::string);
  field["tensors"].list(signature.tensors, joinTensor);
  field["packings"].list(plan.packings, joinPacking);
  field["variants"].list(plan.variants, joinVariant);
}

bool suitsItsRole(const TensorSpec& spec) {
  const size_t rank = Shape(spec.shape).rank();
  if (rank > kMaxAxes || (spec.role != Role::Output && spec.perStep != (spec.role == Role::Input))) return false;
  if (spec.period > 1 && !(spec.perStep && isSaved(spec))) return false;
  if (!spec.isToken) return rank > 0;
  if (spec.role == Role::Output) return spec.tokenLimit == 0;
  if (spec.role != Role::State) return !hasFixedShape(spec) && rank == 0;
  const auto limit = static_cast<double>(std::min(spec.tokenLimit, kExactIntegers));
  return spec.fill >= 0 && spec.fill < limit && spec.fill == std::floor(spec.fill);
}

void checkTensors(const std::vector<TensorSpec>& specs) {
  std::set<std::string_view> names{kLengthsName};
  for (const TensorSpec& spec : specs) {
    if (!suitsItsRole(spec)) fail("the shape or type of {} does not suit its role", quote(spec.name));
    if (!names.insert(spec.name).second) fail("the tensor name {} is taken", quote(spec.name));
  }
  if (std::ranges::none_of(specs, isModelInput)) fail("there is no input");
}

Plan readProgram(Json& json, Check check) {
  Plan plan;
  joinProgram({json, /*reads=*/true}, plan);
  checkTensors(plan.signature.tensors);
  if (plan.variants.empty()) fail("there is no variant");
  check(plan);
  return plan;
}

Json writeProgram(Plan plan) {
  Json json;
  joinProgram({json, /*reads=*/false}, plan);
  return json;
}

/// With no asterisk in the text, no name can end the comment.
void printScalar(const Json& json, std::string& text) {
  for (char c : json.dump(-1, ' ', false, Json::error_handler_t::replace)) {
    text += c == '*' ? std::string_view("\\u002a") : std::string_view(&c, 1);
  }
}

/// Each member of a plan, and each object in a list, begins a line.
void print(const Json& json, int depth, std::string& text) {
  if (json.is_primitive()) return printScalar(json, text);
  const bool breaks = (json.contains("variants") && json["variants"].is_array()) ||
                      (json.is_array() && !json.empty() && json.front().is_object());
  const auto newLine = [&](int indent) { text += '\n' + std::string(2 * indent, ' '); };
  text += json.is_array() ? '[' : '{';
  for (auto item = json.begin(); item != json.end(); ++item) {
    if (item != json.begin()) text += breaks ? "," : ", ";
    if (breaks) newLine(depth + 1);
    if (json.is_object()) {
      printScalar(item.key(), text);
      text += ": ";
    }
    print(item.value(), depth + breaks, text);
  }
  if (breaks) newLine(depth);
  text += json.is_array() ? ']' : '}';
}

}  // namespace

std::string embed(const Plan& plan) {
  Json json = writeProgram(plan);
  if (plan.backward) json["backward"] = writeProgram(*plan.backward);
  std::string text;
  print(json, 0, text);
  return fmt::format("{}{}\n{}\n{}\n", kOpening, kLatestVersion, text, kClosing);
}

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
  return inContext("the launch plan is malformed", [&] {
    Json json = parseJson(rest.substr(0, closing));
    Plan plan = readProgram(json, check);
    if (!json.contains("backward")) return plan;
    plan.backward = std::make_shared<Plan>(inContext("backward", [&] { return readProgram(json["backward"], check); }));
    return plan;
  });
}

}  // namespace rnnc::plan
