#include "codegen/cpu/amx.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "codegen/cpu/amx_model.h"
#include "codegen/cpu/vectors.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace rnnc::cpu {
namespace {

using namespace kernel;

class AmxWriter {
 public:
  AmxWriter(ModuleOp module, bool isReal)
      : module_(module), builder_(module.getLoc(), module.getContext()), isReal_(isReal) {}

  void lower(Operation* any) {
    builder_.setInsertionPoint(any);
    const auto access = [&](auto op, StringRef name) {
      const Value address = LLVM::IntToPtrOp::create(builder_, pointer(), asWord(op.getAddress()));
      call(name, {tile(op.getTile()), address, asWord(op.getPitch())});
    };
    TypeSwitch<Operation*>(any)
        .Case([&](AmxConfigureOp) { call("ldtilecfg", configuration()); })
        .Case([&](AmxReleaseOp) { call("tilerelease", {}); })
        .Case([&](AmxZeroOp op) { call("tilezero", tile(op.getTile())); })
        .Case([&](AmxLoadOp op) { access(op, "tileloadd64"); })
        .Case([&](AmxStoreOp op) { access(op, "tilestored64"); })
        .Case([&](AmxDotOp op) {
          call(op.getFactors() == Factors::Bf16 ? "tdpbf16ps" : "tdpbsud",
               {tile(op.getSums()), tile(op.getLeft()), tile(op.getRight())});
        });
    any->erase();
  }

 private:
  Type pointer() { return LLVM::LLVMPointerType::get(builder_.getContext()); }
  Value tile(int64_t number) { return LLVM::ConstantOp::create(builder_, builder_.getI8Type(), number); }
  Value asWord(Value index) { return arith::IndexCastOp::create(builder_, builder_.getI64Type(), index); }

  /// Palette 1, then from byte 16 the bytes of each tile's row as 16-bit numbers, and from byte 48 the tiles' rows.
  Value configuration() {
    constexpr StringLiteral kName = "rnnc.tiles";
    if (!module_.lookupSymbol(kName)) {
      std::string bytes(64, 0);
      bytes[0] = 1;
      for (size_t tile = 0; tile < 8; ++tile) {
        bytes[16 + 2 * tile] = 64;
        bytes[48 + tile] = 16;
      }
      auto atTop = ImplicitLocOpBuilder::atBlockBegin(module_.getLoc(), module_.getBody());
      LLVM::GlobalOp::create(atTop, LLVM::LLVMArrayType::get(atTop.getI8Type(), bytes.size()), /*isConstant=*/true,
                             LLVM::Linkage::Private, kName, atTop.getStringAttr(bytes), /*alignment=*/64);
    }
    return LLVM::AddressOfOp::create(builder_, pointer(), kName);
  }

  void call(StringRef instruction, ValueRange operands) {
    if (isReal_) {
      LLVM::CallIntrinsicOp::create(builder_, builder_.getStringAttr("llvm.x86." + instruction), operands);
      return;
    }
    const std::string name = std::string(kAmxModelPrefix) + instruction.str();
    auto function = module_.lookupSymbol<LLVM::LLVMFuncOp>(name);
    if (!function) {
      auto atTop = ImplicitLocOpBuilder::atBlockBegin(module_.getLoc(), module_.getBody());
      function = LLVM::LLVMFuncOp::create(atTop, name,
                                          LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(atTop.getContext()),
                                                                      llvm::to_vector(operands.getTypes())));
      for (const auto [i, operand] : llvm::enumerate(operands)) {
        if (operand.getType().isInteger(8))
          function.setArgAttr(i, LLVM::LLVMDialect::getZExtAttrName(), atTop.getUnitAttr());
      }
    }
    LLVM::CallOp::create(builder_, function, operands);
  }

  ModuleOp module_;
  ImplicitLocOpBuilder builder_;
  bool isReal_;
};

}  // namespace

void lowerAmx(ModuleOp module, const llvm::TargetMachine& machine) {
  AmxWriter writer(module, hasAmx(machine));
  module.walk([&](Operation* op) {
    if (isa<AmxConfigureOp, AmxReleaseOp, AmxZeroOp, AmxLoadOp, AmxStoreOp, AmxDotOp>(op)) writer.lower(op);
  });
}

// Linux refuses before 5.16, and where a thread's stack for signals is too small for the tiles.
bool permitsAmx() {
#if defined(__x86_64__) && defined(SYS_arch_prctl)
  constexpr int kGetPermitted = 0x1022, kRequestPermission = 0x1023, kTileData = 18;
  static const bool isPermitted = [] {
    uint64_t permitted = 0;
    return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0 &&
           syscall(SYS_arch_prctl, kGetPermitted, &permitted) == 0 && (permitted >> kTileData & 1) != 0;
  }();
  return isPermitted;
#else
  return false;
#endif
}

}  // namespace rnnc::cpu
