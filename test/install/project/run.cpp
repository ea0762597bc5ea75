// run MODEL WEIGHTS INPUTS OUTPUTS
#include <rnnc/rnnc.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 5) return 2;
#ifdef WITH_JIT
  const rnnc::Program program = rnnc::compileFile(argv[1], {.sizes = {{"H", 16}}, .device = rnnc::Device::Cpu});
#else
  const rnnc::Program program = rnnc::loadProgram(argv[1]);
#endif
  rnnc::saveTensors(argv[4], rnnc::Session(program, rnnc::loadTensors(argv[2])).run(rnnc::loadTensors(argv[3])));
} catch (const rnnc::Error& error) {
  std::cerr << "caught: " << error.what() << "\n";
  return 1;
}
