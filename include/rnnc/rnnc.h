// All of rnnc's C++ API. What compile.h and object.h declare needs rnnc::jit; the rest needs only rnnc::runtime.
#pragma once

#include "rnnc/compile.h"
#include "rnnc/error.h"
#include "rnnc/object.h"
#include "rnnc/program.h"
#include "rnnc/session.h"
#include "rnnc/signature.h"
#include "rnnc/tensor.h"
