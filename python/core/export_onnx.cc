// `export_onnx MODEL OUT`: the program that Model.export_onnx runs. It prints the summary, or the error.
//
// It is no part of the module, because protobuf ends a process that loads both ONNX's library and its Python package.
#include <lacuna/interop/onnx.h>

#include <csignal>
#include <exception>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) throw lacuna::Error("usage: export_onnx MODEL OUT");
  // Past a file size limit, a write then fails with a message instead of ending the process.
  std::signal(SIGXFSZ, SIG_IGN);
  std::cout << lacuna::interop::save_model_as_onnx(argv[1], argv[2]).describe();
} catch (const std::exception& error) {
  std::cerr << error.what();
  return 1;
}
