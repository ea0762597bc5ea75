#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "support/abi/plan_file.h"

namespace rnnc::plan {
namespace {

using Json = nlohmann::ordered_json;

Json toJson(const Operand& operand) {
  return std::visit([](const auto& value) { return Json(value); }, operand);
}

Json toJson(const Step& step);
Json toJson(const TensorSpec& spec);
Json toJson(const Packing& packing);
Json toJson(const Variant& variant);

template <class Item>
Json listToJson(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(toJson(item));
  return list;
}

Json toJson(const Matrix& matrix) {
  return {{"address", toJson(matrix.address)}, {"pitch", matrix.pitch}, {"stride", matrix.stride}};
}

struct StepWriter {
  Json operator()(const Compute& step) const {
    return {{"set", step.result},
            {"op", kOperatorNames[step.op]},
            {"left", toJson(step.left)},
            {"right", toJson(step.right)}};
  }

  Json operator()(const Launch& step) const {
    Json json = {{"launch", step.kernel},
                 {"blocks", toJson(step.blocks)},
                 {"threads", step.threads},
                 {"shared_bytes", step.sharedBytes}};
    if (step.cluster != 1) json["cluster"] = step.cluster;
    if (step.cooperative) json["cooperative"] = true;
    json["arguments"] = listToJson(step.arguments);
    return json;
  }

  Json operator()(const Clear& step) const { return {{"clear", toJson(step.address)}, {"bytes", toJson(step.bytes)}}; }

  Json operator()(const UseStream& step) const { return {{"stream", step.number}}; }
  Json operator()(const Record& step) const { return {{"record", step.event}}; }
  Json operator()(const Wait& step) const { return {{"wait", step.event}}; }

  Json operator()(const Gemm& step) const {
    return {{step.outer ? "outer" : "gemm", kPrecisionNames[step.precision]},
            {"rows", toJson(step.rows)},
            {"units", step.units},
            {"depth", step.depth},
            {"count", step.count},
            {"input", toJson(step.input)},
            {"weights", toJson(step.weights)},
            {"result", toJson(step.result)}};
  }

  Json operator()(const Loop& step) const {
    Json json = {
        {"for", step.counter}, {"begin", toJson(step.begin)}, {"end", toJson(step.end)}, {"step", toJson(step.step)}};
    if (step.replay != 0) json["replay"] = step.replay;
    json["body"] = listToJson(step.body);
    return json;
  }
};

Json toJson(const Step& step) { return std::visit(StepWriter(), step); }

Json toJson(const TensorSpec& spec) {
  Json json = {{"name", spec.name}, {"role", kRoleNames[spec.role]}, {"shape", spec.shape}};
  if (spec.perStep) json["per_step"] = true;
  if (spec.isToken) json["token_limit"] = spec.tokenLimit;
  if (spec.initializer != Initializer::Fill) json["initializer"] = kInitializerNames[spec.initializer];
  // JSON has no number for an infinity.
  if (spec.fill != 0) json["fill"] = std::isfinite(spec.fill) ? Json(spec.fill) : Json(fmt::format("{}", spec.fill));
  return json;
}

Json toJson(const Packing& packing) {
  return {{"name", packing.name}, {"bytes", packing.bytes}, {"prepare", listToJson(packing.prepare)}};
}

Json toJson(const Variant& variant) {
  Json json = {{"schedule", variant.schedule},
               {"packing", variant.packing},
               {"min_arch", variant.minArch},
               {"shared_bytes", variant.sharedBytes}};
  if (variant.minMultiprocessors != 0) json["min_multiprocessors"] = variant.minMultiprocessors;
  if (variant.maxBatch != Variant().maxBatch) json["max_batch"] = variant.maxBatch;
  if (!variant.exceptBatches.empty()) json["except_batches"] = variant.exceptBatches;
  json["measure"] = listToJson(variant.measure);
  json["run"] = listToJson(variant.run);
  return json;
}

Json toJson(const Plan& plan) {
  const Signature& signature = plan.signature;
  Json json = {{"cell", signature.cell}, {"sizes", Json::object()}, {"precision", kPrecisionNames[plan.precision]}};
  for (const auto& [name, value] : signature.sizes) json["sizes"][name] = value;
  if (!signature.frozen.empty()) json["frozen"] = signature.frozen;
  if (!signature.unused.empty()) json["unused"] = signature.unused;
  json["tensors"] = listToJson(signature.tensors);
  json["packings"] = listToJson(plan.packings);
  json["variants"] = listToJson(plan.variants);
  if (plan.backward) json["backward"] = toJson(*plan.backward);
  return json;
}

/// The earliest version that knows everything in a plan's JSON.
int versionOf(const Json& json) {
  if (json.is_primitive()) return json == "multiprocessors" ? 2 : 1;
  if (json.contains("role")) return json["role"] == kRoleNames[Role::Gradient] ? 2 : 1;
  const auto hasAny = [&](std::initializer_list<const char*> members) {
    return std::ranges::any_of(members, [&](const char* member) { return json.contains(member); });
  };
  if (hasAny({"except_batches"})) return 4;
  if (hasAny({"stream", "record", "wait"})) return 3;
  int version =
      hasAny({"backward", "outer", "cluster", "cooperative", "clear", "replay", "min_multiprocessors"}) ? 2 : 1;
  if (json.contains("precision") && json["precision"] == kPrecisionNames[Precision::Int8]) version = 3;
  for (auto item = json.begin(); item != json.end(); ++item) {
    const bool holdsUsersNames = json.is_object() && (item.key() == "sizes" || item.key() == "cell");
    if (!holdsUsersNames) version = std::max(version, versionOf(item.value()));
  }
  return version;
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
  std::string text;
  const Json json = toJson(plan);
  print(json, 0, text);
  return fmt::format("{}{}\n{}\n{}\n", kOpening, versionOf(json), text, kClosing);
}

}  // namespace rnnc::plan
