// Runs the rnnc command as a user does.
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "test/unit/support.h"

namespace rnnc::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

constexpr const char* kModel = R"(cell Sum(V = 9, I = 9, H = 9) {
  input x: [I]
  input token: int
  param weight: [H, I]
  param table: [V, H]
  state h: [H]
  h' = h + weight @ x + table[token]
  output y = h'
}
)";

constexpr const char* kResults = "h [1, 2]: 78 106\ny [2, 1, 2]: 53 68 78 106\n";

// For the output gradients y = (1, 0), (0, 1): h' has the gradients (1, 1) and (0, 1).
constexpr const char* kGradients =
    "grad.table [4, 2]: 0 0 0 1 1 1 0 0\ngrad.weight [2, 3]: 1 2 3 2 6 5\ngrad.x [2, 1, 3]: 1 2 2 0 1 2\n";

struct Outcome {
  int status;
  std::string out, err;
};

class CliTest : public testing::Test {
 protected:
  CliTest() {
    folder.write("model.rnn", kModel);
    saveTensors(folder / "w", weights);
    saveTensors(folder / "i", inputs);
    saveTensors(folder / "g", {{"y", Tensor::ofFloats({2, 1, 2}, {1, 0, 0, 1})}});
  }

  /// Runs in `folder`. A signal gives a negative status.
  Outcome rnnc(const std::vector<std::string>& arguments, const char* stdoutPath = nullptr) {
    const TemporaryFolder streams;
    const std::string out = stdoutPath ? stdoutPath : streams / "out", err = streams / "err";
    std::vector<const char*> argv{RNNC_PROGRAM};
    for (const std::string& argument : arguments) argv.push_back(argument.c_str());
    argv.push_back(nullptr);
    const pid_t child = fork();
    if (child == 0) {
      dup2(open(out.c_str(), O_WRONLY | O_CREAT, 0600), STDOUT_FILENO);
      dup2(open(err.c_str(), O_WRONLY | O_CREAT, 0600), STDERR_FILENO);
      if (chdir(folder.path().c_str()) == 0) execv(argv[0], const_cast<char**>(argv.data()));
      _exit(127);
    }
    int status = 0;
    waitpid(child, &status, 0);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), streams.read("out"), streams.read("err")};
  }

  Outcome command(const std::string& line) {
    std::istringstream words(line);
    return rnnc({std::istream_iterator<std::string>(words), {}});
  }

  std::string succeeds(const std::string& line) {
    const Outcome outcome = command(line);
    EXPECT_EQ(outcome.status, 0) << line << "\n" << outcome.err;
    return outcome.out;
  }

  /// Also checks that the file "out" keeps its old contents, and that no other file appears.
  void fails(int status, const std::string& line, const std::string& message) {
    SCOPED_TRACE(line);
    folder.write("out", "old");
    const std::vector<std::string> before = folder.names();
    const Outcome outcome = command(line);
    EXPECT_EQ(outcome.status, status);
    EXPECT_THAT(outcome.err, HasSubstr(message));
    EXPECT_EQ(outcome.out, "");
    EXPECT_EQ(folder.read("out"), "old");
    EXPECT_EQ(folder.names(), before);
  }

  /// Runs with a copy of the weights or the inputs in which `name` replaces `old`.
  void refuses(const std::string& flag, const std::string& old, const std::string& name, const Tensor& tensor,
               const std::string& message) {
    Tensors tensors = flag == "-w" ? weights : inputs;
    tensors.erase(old);
    tensors[name] = tensor;
    saveTensors(folder / "bad", tensors);
    fails(1, "run model.rnn --device cpu -o out " + std::string(flag == "-w" ? "-w bad -i i" : "-w w -i bad"), message);
  }

  std::string results(const std::string& line) {
    std::filesystem::remove(folder / "out");
    succeeds(line + " -o out");
    return dump(loadTensors(folder / "out"));
  }

  TemporaryFolder folder;
  const Tensors weights{{"weight", Tensor::ofFloats({2, 3}, {1, 1, 0, 0, 1, 2})},
                        {"table", Tensor::ofFloats({4, 2}, {0, 0, 20, 30, 50, 60, 0, 0})}};
  const Tensors inputs{{"x", Tensor::ofFloats({2, 1, 3}, {1, 2, 3, 1, 4, 2})},
                       {"token", Tensor::ofIntegers({2, 1}, {2, 1})}};
};

TEST_F(CliTest, HelpAndVersion) {
  for (const char* line : {"--help", "-h", "help", "run --help"}) EXPECT_THAT(succeeds(line), HasSubstr("rnnc run"));
  EXPECT_THAT(succeeds("--version"), testing::MatchesRegex("rnnc [0-9]+\\.[0-9]+\\.[0-9]+\n"));
  fails(2, "", "Usage:");
}

TEST_F(CliTest, RunTakesSizesFromTheTensors) {
  EXPECT_EQ(results("run model.rnn -w w -i i --device reference"), kResults);
  EXPECT_EQ(results("--device=cpu run --weights=w -ii -DH=2 --threads 5 --disable batch-time,tensor-layout model.rnn"),
            kResults);
}

TEST_F(CliTest, RunTakesPyTorchsNames) {
  saveTensors(folder / "torch", {{"weight_l0", weights.at("weight")}, {"table_l0", weights.at("table")}});
  EXPECT_EQ(results("run model.rnn -w torch -i i --device cpu"), kResults);
}

TEST_F(CliTest, PathsMayHaveSpacesAndAccents) {
  folder.write("mon modèle.rnn", kModel);
  EXPECT_EQ(rnnc({"run", "mon modèle.rnn", "-w", "w", "-i", "i", "--device", "cpu", "-o", "ré sultat"}).status, 0);
  EXPECT_EQ(dump(loadTensors(folder / "ré sultat")), kResults);
}

TEST_F(CliTest, AutoSaysWhyItPassedOverTheGpuAndNothingElseFallsBack) {
  const ScopedVariable hideGpus("CUDA_VISIBLE_DEVICES", "");
  const Outcome outcome = command("run model.rnn -w w -i i -o out");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, testing::MatchesRegex("note: using the CPU: [^\n]+\n"));
  EXPECT_EQ(command("explain model.rnn -w w -i i").err, outcome.err);
  EXPECT_EQ(command("run model.rnn -w w -i i -o out --device cpu").err, "");
  fails(1, "run model.rnn -w w -i i -o out --device cuda", "GPU");
  fails(1, "run model.rnn -w w -i i -o out --schedule stepwise", "GPU");
}

TEST_F(CliTest, BadUsage) {
  fails(2, "runn model.rnn", "unknown command 'runn'; did you mean 'run'?");
  fails(2, "run -w w", "no model was given");
  fails(2, "model.rnn model.cu", "one model is needed");
  fails(2, "model.rnn --precison bf16", "unknown option '--precison'; did you mean '--precision'?");
  fails(2, "model.rnn -o", "-o needs a value");
  fails(2, "model.rnn -o --emit ptx", "-o needs a value");
  fails(2, "model.rnn --device gpu", "the choices are 'auto', 'cpu', 'cuda' and 'reference'");
  fails(2, "model.rnn --disable batch-time,fuse", "'fuse' is no choice for --disable");
  fails(2, "model.rnn --arch 90", "such as sm_90");
  fails(2, "model.rnn -D H", "as in -D H=128");
  fails(2, "model.rnn -D H=two", "-D H takes a finite number");
  fails(2, "model.rnn -D H=1 -D H=2", "-D H is given as both 1 and 2");
  fails(2, "run model.rnn -w w -i i -i g -o out", "-i takes one file, but was given 'i' and 'g'");
  fails(2, "model.rnn --json", "--json does not apply to 'compile'");
  fails(2, "model.rnn --device cpu -o out", "--device cpu has no stage 'cuda'");
  fails(2, "model.rnn -o ./model.rnn", "would overwrite 'model.rnn'");
  fails(2, "run model.rnn -w w -i i -o i", "would overwrite 'i'");
  fails(2, "run model.rnn -w w -i i", "give -o FILE");
  fails(2, "run model.rnn -w w -o out", "give -i FILE");
  fails(2, "run model.rnn -i i -o out --device cpu", "give -w FILE");
  fails(2, "bench model.rnn --threads 2x", "--threads takes an integer from 1 to 1024, not '2x'");
  fails(2, "bench model.rnn --steps -1", "--steps takes an integer from 0");
  fails(2, "bench model.rnn --min-time nan", "--min-time takes a number");
  fails(2, "bench model.rnn -i i --steps 3", "-i gives the steps");
  fails(2, "bench model.rnn --device cpu --schedule block", "--schedule is for the GPU");
}

TEST_F(CliTest, RefusesOptionsThatContradictEachOther) {
  fails(2, "bench model.rnn --precision int8 --grad --device cpu", "int8 is for inference");
  fails(2, "model.rnn --emit object", "-o must name a file");
  fails(2, "model.rnn -o m.o --device cuda", "an object file is for a CPU");
  fails(2, "model.rnn -o m.cu --cpu znver3", "add --emit object");
  fails(2, "model.rnn -o m.cu --trace ./m.cu", "-o and --trace both name");
  fails(2, "bench model.rnn --trace model.rnn", "--trace would overwrite");
  fails(2, "devices model.rnn", "devices takes no model");
}

TEST_F(CliTest, BadModels) {
  folder.write("bad.rnn", "cell A() {\n  input x: [2]\n  output y = z\n}\n");
  const std::string error = command("bad.rnn -o out").err;
  EXPECT_THAT(error, StartsWith("bad.rnn:3:14: error: "));
  EXPECT_THAT(error, HasSubstr("  output y = z\n             ^"));
  fails(1, "bad.rnn -o out", "'z'");
  fails(1, "absent.rnn -o out", "No such file or directory");
  fails(1, ". -o out", "folder");
  fails(1, "w -o out", "error: ");
  fails(1, "model.rnn --cell Summ -o out", "Summ");
  fails(1, "run model.rnn -w w -i i -o out -D H=3", "'weight'");
}

TEST_F(CliTest, BadTensors) {
  refuses("-w", "weight", "wieght", weights.at("weight"), "is it the one named 'wieght'?");
  refuses("-w", "", "bias", Tensor({2}), "the weights have 'bias'");
  refuses("-w", "", "weight", Tensor({3, 2}), "'weight' has shape [3, 2]");
  refuses("-i", "", "x", Tensor({2, 3}), "'x'");
  refuses("-i", "", "h", Tensor({2, 2}), "initial state 'h' has shape [2, 2]");
  refuses("-i", "", "h0", Tensor({1, 2}), "did you mean 'h'?");
  refuses("-i", "", "token", Tensor({2, 1}), "must hold integers");
  refuses("-i", "", "token", Tensor::ofIntegers({2, 1}, {0, 4}), "'token' is 4 at step 1 of sequence 0");
  refuses("-i", "", "lengths", Tensor::ofIntegers({1}, {3}), "lengths[0] is 3");
}

TEST_F(CliTest, BadFiles) {
  folder.write("cut", folder.read("w").substr(0, folder.read("w").size() - 1));
  folder.write("w.pt", "PK\x03\x04 w/data.pkl and the rest of an archive");
  fails(1, "run model.rnn -w cut -i i -o out", "cut: the file is cut short");
  fails(1, "run model.rnn -w w.pt -i i -o out", R"(torch.load("w.pt", "cpu", weights_only=True))");
  fails(1, "run model.rnn -w w -i absent -o out", "cannot read 'absent'");
  fails(1, "run model.rnn -w i -i w -o out", "the weights lack param 'weight'");
  fails(1, "run model.rnn -w w -i i -o absent/out", "cannot write 'absent/out'");
  const Outcome full = rnnc({"model.rnn"}, "/dev/full");
  EXPECT_EQ(full.status, 1);
  EXPECT_THAT(full.err, HasSubstr("No space left on device"));
}

TEST_F(CliTest, EmitsEachStage) {
  EXPECT_THAT(succeeds("model.rnn --emit rnn"), HasSubstr("rnn.model"));
  EXPECT_THAT(succeeds("model.rnn --emit scheduled"), HasSubstr("kernel."));
  EXPECT_THAT(succeeds("model.rnn --emit kernel"), HasSubstr("arith."));
  EXPECT_THAT(succeeds("model.rnn --emit ptx --arch sm_90"), HasSubstr(".target sm_90"));
  EXPECT_THAT(succeeds("model.rnn --emit cubin"), StartsWith("\177ELF"));
  EXPECT_THAT(succeeds("model.rnn --emit llvm"), HasSubstr("define "));
  EXPECT_THAT(succeeds("model.rnn --emit asm"), HasSubstr("ret"));
  EXPECT_EQ(succeeds("model.rnn -o model.cu"), "");
  EXPECT_EQ(folder.read("model.cu"), succeeds("model.rnn"));
  EXPECT_THAT(folder.read("model.cu"), HasSubstr("__global__"));
  succeeds("model.cu -o model.ptx --arch sm_86");
  EXPECT_THAT(folder.read("model.ptx"), HasSubstr(".target sm_86"));
}

TEST_F(CliTest, OptionsMustAgreeWithACompiledModel) {
  succeeds("model.rnn -o model.cu -D H=2 --precision bf16");
  EXPECT_THAT(succeeds("explain model.cu -D H=2 --precision bf16 --cell Sum --steps 7"), HasSubstr("y: [7, 1, 2]"));
  fails(2, "bench model.cu -D H=3", "-D H=3 contradicts 'model.cu', which was compiled with H = 2");
  fails(2, "bench model.cu --precision f32", "was compiled for bf16");
  fails(2, "bench model.cu --cell Other", "holds Sum");
  fails(2, "bench model.cu --device cpu", "runs only on a GPU");
  fails(2, "bench model.cu --disable batch-time", "compiled already");
  fails(2, "bench model.cu --tuning g", "--tuning contradicts");
  fails(2, "model.cu --emit rnn", "is CUDA already");
  folder.write("other.cu", "__global__ void kernel() {}\n");
  fails(1, "bench other.cu", "other.cu: there is no launch plan");
}

TEST_F(CliTest, ACudaFileAndATuningMayBeSavedAgainOnAnotherSystem) {
  succeeds("model.rnn -o model.cu");
  succeeds("tune model.rnn --mode static --budget 0 -o tuning");
  for (const auto& [name, line] : {std::pair{"model.cu", "model.cu --emit ptx"},
                                   {"tuning", "model.rnn --emit kernel --device cpu --tuning tuning"}}) {
    const std::string text = folder.read(name), expected = succeeds(line);
    std::string windows = "\xEF\xBB\xBF", oldMac, utf16 = "\xFF\xFE";
    for (const char c : text) {
      windows += c == '\n' ? "\r\n" : std::string(1, c);
      oldMac += c == '\n' ? '\r' : c;
      utf16 += {c, '\0'};
    }
    for (const std::string& saved : {windows, oldMac}) {
      folder.write(name, saved);
      EXPECT_EQ(succeeds(line), expected);
    }
    folder.write(name, utf16);
    fails(1, line, "as UTF-16 does: save it as UTF-8");
  }
}

TEST_F(CliTest, BenchReportsWhatItTimed) {
  auto report = nlohmann::json::parse(succeeds("bench model.rnn --device cpu --steps 5 --batch 2 --repeats 4 --json"));
  EXPECT_TRUE(report["median_ms"].is_number());
  EXPECT_EQ(report["repeats"], 4);
  EXPECT_EQ(report["steps"], 5);
  EXPECT_EQ(report["device"], "cpu");
  EXPECT_THAT(succeeds("bench model.rnn --device cpu -w w -i i --min-time 0"),
              StartsWith("Sum, V = 4, I = 3, H = 2, T = 2, B = 1, in f32 on cpu (1 thread)\nmedian "));
  succeeds("bench model.rnn --device cpu --steps 0 --batch 0 --repeats 1");
}

TEST_F(CliTest, ExplainsAndRunsTheExamples) {
  for (const char* name : {"lstm.rnn", "decay_cell.rnn"}) {
    std::filesystem::copy(std::filesystem::path(RNNC_EXAMPLES) / name, folder.path());
    EXPECT_THAT(succeeds("explain --device cpu " + std::string(name)), HasSubstr("batch-time"));
    succeeds("bench --device cpu --repeats 1 " + std::string(name));
  }
  EXPECT_THAT(succeeds("explain lstm.rnn --device cuda --precision bf16"), HasSubstr("block"));
}

TEST_F(CliTest, RunAddsTheGradients) {
  for (const std::string device : {"reference", "cpu"}) {
    EXPECT_EQ(results("run model.rnn -w w -i i --output-grads g --device " + device),
              std::string(kGradients) + kResults);
  }
}

TEST_F(CliTest, AGivenStateHasAGradientAndAMissingOutputGradientIsZero) {
  Tensors given = inputs;
  given["h"] = Tensor({1, 2});
  saveTensors(folder / "i", given);
  saveTensors(folder / "g", {{"h", Tensor::ofFloats({1, 2}, {2, 3})}});
  EXPECT_THAT(results("run model.rnn -w w -i i --output-grads g --device cpu"),
              StartsWith("grad.h [1, 2]: 2 3\ngrad.table [4, 2]: 0 0 2 3 2 3 0 0\n"));
  saveTensors(folder / "g", {});
  EXPECT_THAT(results("run model.rnn -w w -i i --output-grads g --device cpu"),
              StartsWith("grad.h [1, 2]: 0 0\ngrad.table [4, 2]: 0 0 0 0 0 0 0 0\n"));
}

TEST_F(CliTest, BadOutputGradients) {
  const auto refusesGradient = [&](const std::string& name, const Tensor& tensor, const std::string& message) {
    saveTensors(folder / "bad", {{name, tensor}});
    fails(1, "run model.rnn -w w -i i --output-grads bad --device cpu -o out", message);
  };
  refusesGradient("yy", Tensor({2, 1, 2}), "named 'yy', but 'Sum' has no output or state of that name");
  refusesGradient("x", Tensor({2, 1, 3}), "no output or state of that name; it has 'h' and 'y'");
  refusesGradient("y", Tensor({1, 2, 2}), "the gradient of output 'y' has shape [1, 2, 2]");
  refusesGradient("h", Tensor({1, 2}, DType::I64), "the gradient of final state 'h' holds integers");
  fails(1, "run model.rnn -w w -i i --output-grads absent -o out", "cannot read 'absent'");
  fails(2, "run model.rnn -w w -i i --output-grads g -o g", "would overwrite 'g'");
  fails(2, "run model.rnn -w w -i i --grad -o out", "give --output-grads FILE");
  fails(2, "bench model.rnn --output-grads g", "does not apply to 'bench'");
  succeeds("model.rnn -o model.cu -w w");
  fails(2, "run model.cu -w w -i i --output-grads g -o out", "'model.cu', which was compiled without --grad");
  fails(2, "bench model.cu --grad", "--grad contradicts");
}

TEST_F(CliTest, ALayerNamedGradOnlyMattersWhereANameCollides) {
  folder.write("model.rnn", R"(cell Inner() {
  input a: [2]
  state x: [2]
  x' = x + a
  output b = x'
}
cell Outer() {
  input x: [2]
  layer grad = Inner()
  output y = grad(x)
})");
  saveTensors(folder / "i", {{"x", Tensor({2, 1, 2})}});
  EXPECT_THAT(results("run model.rnn -i i --device cpu"), StartsWith("grad.x [1, 2]"));
  fails(1, "run model.rnn -i i --device cpu --output-grads g -o out",
        "would be written as 'grad.x', which names a result");
}

TEST_F(CliTest, GradAddsTheBackwardProgramToEachStage) {
  for (const std::string stage : {"rnn", "scheduled", "kernel", "cuda", "ptx", "cubin", "llvm", "asm"}) {
    EXPECT_GT(succeeds("model.rnn --grad --emit " + stage).size(), succeeds("model.rnn --emit " + stage).size())
        << stage;
  }
  succeeds("model.rnn --grad -o model.cu");
  EXPECT_THAT(folder.read("model.cu"), HasSubstr("\"backward\": {"));
  EXPECT_THAT(succeeds("explain model.cu"),
              testing::AllOf(HasSubstr("Backward, from"), testing::Not(HasSubstr("saved:"))));
  EXPECT_THAT(succeeds("explain model.rnn --grad --device cpu"), HasSubstr("The gradients of Sum"));
}

TEST_F(CliTest, BenchSaysThatItTimedGradients) {
  const std::string line = "bench model.rnn --device cpu --repeats 2";
  EXPECT_EQ(nlohmann::json::parse(succeeds(line + " --json"))["grad"], false);
  auto report = nlohmann::json::parse(succeeds(line + " --json --grad"));
  EXPECT_EQ(report["grad"], true);
  EXPECT_TRUE(report["tape_bytes"].is_number());
  EXPECT_THAT(succeeds(line + " --grad -w w -i i"), HasSubstr("forward and backward"));
  succeeds(line + " --grad --steps 0 --batch 0");
}

TEST_F(CliTest, ACudaFileWithGradientsRunsWithOrWithoutThem) {
  REQUIRE_GPU();
  succeeds("model.rnn --grad -o model.cu -w w");
  EXPECT_EQ(results("run model.cu -w w -i i"), kResults);
  for (const std::string line : {"run model.cu", "run model.cu --schedule stepwise", "run model.rnn --device cuda"}) {
    EXPECT_EQ(results(line + " -w w -i i --output-grads g"), std::string(kGradients) + kResults) << line;
  }
  EXPECT_THAT(succeeds("bench model.cu --grad --steps 2 --repeats 1 --json"), HasSubstr("backward_schedule"));
}

TEST_F(CliTest, ACudaFileRunsWithoutItsSource) {
  REQUIRE_GPU();
  succeeds("model.rnn -o model.cu -w w");
  std::filesystem::remove(folder / "model.rnn");
  EXPECT_EQ(results("run model.cu -w w -i i"), kResults);
  EXPECT_EQ(results("run model.cu -w w -i i --schedule stepwise"), kResults);
}

TEST_F(CliTest, AutoTakesCudaWithoutANote) {
  REQUIRE_GPU();
  const Outcome outcome = command("bench model.rnn --steps 2 --repeats 2 --json");
  EXPECT_EQ(outcome.err, "");
  EXPECT_THAT(outcome.out, HasSubstr(R"("device":"cuda")"));
}

}  // namespace
}  // namespace rnnc::test
