// Asks LLVM's library what it knows of each processor and instruction. LLVM has no C interface to its scheduling
// models, so this one file is C++. It only reports; the generator does the rest.
//
// In, one instruction a line:  BITS <tab> HEX <tab> AT&T text, for bytes that LLVM cannot decode
// Out: tab-separated records, whose fields `llvm.rs` names.

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/MC/MCAsmInfo.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCDisassembler/MCDisassembler.h"
#include "llvm/MC/MCInstPrinter.h"
#include "llvm/MC/MCObjectFileInfo.h"
#include "llvm/MC/MCParser/MCTargetAsmParser.h"
#include "llvm/MC/MCStreamer.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/MCA/InstrBuilder.h"
#include "llvm/MCA/Support.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include <iostream>
#include <map>
#include <optional>

using namespace llvm;
using std::unique_ptr;

namespace {

struct Mode {
  Triple Name;
  const Target *X86;
  MCTargetOptions Options;
  unique_ptr<MCRegisterInfo> Registers;
  unique_ptr<MCAsmInfo> Syntax;
  unique_ptr<MCInstrInfo> Opcodes;
  unique_ptr<MCSubtargetInfo> Subtarget;

  explicit Mode(const char *Text) : Name(Text) {
    std::string Error;
    X86 = TargetRegistry::lookupTarget(Name, Error);
    Registers.reset(X86->createMCRegInfo(Name));
    Syntax.reset(X86->createMCAsmInfo(*Registers, Name, Options));
    Opcodes.reset(X86->createMCInstrInfo());
    Subtarget.reset(X86->createMCSubtargetInfo(Name, "generic", ""));
  }

  std::string print(const MCInst &Inst, unsigned Variant) const {
    unique_ptr<MCInstPrinter> Printer(X86->createMCInstPrinter(Name, Variant, *Syntax, *Opcodes, *Registers));
    std::string Text;
    raw_string_ostream Out(Text);
    Printer->printInst(&Inst, 0, "", *Subtarget, Out);
    std::replace(Text.begin(), Text.end(), '\t', '~');
    return Text;
  }
};

struct LastInstruction : MCStreamer {
  std::optional<MCInst> Inst;
  explicit LastInstruction(MCContext &Context) : MCStreamer(Context) {}
  void emitInstruction(const MCInst &I, const MCSubtargetInfo &) override { Inst = I; }
  bool emitSymbolAttribute(MCSymbol *, MCSymbolAttr) override { return true; }
  void emitCommonSymbol(MCSymbol *, uint64_t, Align) override {}
};

// llvm-mca reads text, and the parser can choose another opcode than the decoder. So the bytes go through both.
std::optional<MCInst> read(const Mode &M, StringRef Hex, std::string Text) {
  SourceMgr Sources;
  Sources.setDiagHandler([](const SMDiagnostic &, void *) {});
  MCContext Context(M.Name, M.Syntax.get(), M.Registers.get(), M.Subtarget.get(), &Sources);
  Context.setDiagnosticHandler([](auto &, bool, auto &, auto &) {});
  unique_ptr<MCObjectFileInfo> File(M.X86->createMCObjectFileInfo(Context, false));
  Context.setObjectFileInfo(File.get());

  unique_ptr<MCDisassembler> Decoder(M.X86->createMCDisassembler(*M.Subtarget, Context));
  std::string Bytes = fromHex(Hex), Decoded;
  std::optional<MCInst> Found;
  uint64_t Size = 0;
  for (auto Rest = arrayRefFromStringRef(Bytes); !Rest.empty(); Rest = Rest.drop_front(Size)) {
    Found.emplace();
    if (Decoder->getInstruction(*Found, Size, Rest, 0, nulls()) != MCDisassembler::Success) {
      Found.reset();
      break;
    }
    Decoded += M.print(*Found, 0);
  }
  if (Found)
    std::replace_copy(Decoded.begin(), Decoded.end(), std::back_inserter(Text = ""), '~', ' ');

  Sources.AddNewSourceBuffer(MemoryBuffer::getMemBufferCopy(Text + "\n"), SMLoc());
  LastInstruction Out(Context);
  unique_ptr<MCAsmParser> Parser(createMCAsmParser(Sources, Context, Out, *M.Syntax));
  unique_ptr<MCTargetAsmParser> X86(M.X86->createMCAsmParser(*M.Subtarget, *Parser, *M.Opcodes, M.Options));
  Parser->setTargetParser(*X86);
  auto IsExpression = [](const MCOperand &Operand) { return Operand.isExpr(); };
  return !Parser->Run(false) && Out.Inst && none_of(*Out.Inst, IsExpression) ? Out.Inst : Found;
}

struct Processor {
  std::vector<std::string> Names;
  unique_ptr<MCSubtargetInfo> Subtarget;
};

void describeProcessor(const Processor &P, const MCRegisterInfo &Registers) {
  const MCSchedModel &Model = P.Subtarget->getSchedModel();
  MCExtraProcessorInfo Extra = Model.hasExtraProcessorInfo() ? Model.getExtraProcessorInfo() : MCExtraProcessorInfo{};
  outs() << "processor\t" << join(P.Names, " ") << '\t' << Model.IssueWidth << '\t'
         << (!Model.isOutOfOrder() ? 0 : Extra.ReorderBufferSize ? Extra.ReorderBufferSize : Model.MicroOpBufferSize)
         << '\t' << Extra.MaxRetirePerCycle << '\n';
  for (unsigned Id = 1; Id < Model.getNumProcResourceKinds(); ++Id) {
    const MCProcResourceDesc &R = *Model.getProcResource(Id);
    outs() << "resource\t" << R.Name << '\t' << R.NumUnits << '\t' << R.BufferSize << '\t';
    for (unsigned I = 0; R.SubUnitsIdxBegin && I < R.NumUnits; ++I)
      outs() << (I ? "," : "") << Model.getProcResource(R.SubUnitsIdxBegin[I])->Name;
    outs() << '\t' << (Id == Extra.LoadQueueID ? "loads" : Id == Extra.StoreQueueID ? "stores" : "") << '\n';
  }
  for (unsigned Id = 1; Id < Extra.NumRegisterFiles; ++Id) {
    const MCRegisterFileDesc &F = Extra.RegisterFiles[Id];
    outs() << "registers\t" << F.Name << '\t' << F.NumPhysRegs << '\t' << F.MaxMovesEliminatedPerCycle << '\t'
           << F.AllowZeroMoveEliminationOnly << '\t';
    for (auto &Cost : ArrayRef(Extra.RegisterCostTable + F.RegisterCostEntryIdx, F.NumRegisterCostEntries))
      outs() << Registers.getRegClassName(&Registers.getRegClass(Cost.RegisterClassID)) << ':' << Cost.Cost << ':'
             << Cost.AllowMoveElimination << ' ';
    outs() << '\n';
  }
}

void describeTiming(const Mode &M, const MCSubtargetInfo &Subtarget, const mca::Instruction &Inst) {
  const MCSchedModel &Model = Subtarget.getSchedModel();
  const mca::InstrDesc &Desc = Inst.getDesc();
  const MCSchedClassDesc &Class = *Model.getSchedClassDesc(Desc.SchedClassID);
  SmallVector<uint64_t> Masks(Model.getNumProcResourceKinds());
  mca::computeProcResourceMasks(Model, Masks);

  outs() << "timing\t" << Desc.NumMicroOps << '\t' << MCSchedModel::computeInstrLatency(Subtarget, Class) << '\t'
         << (Inst.isOptimizableMove() ? "move " : "")
         << (any_of(Inst.getDefs(), [](auto &Write) { return Write.isWriteZero(); }) ? "zero" : "") << '\t';
  for (auto &[Mask, Use] : Desc.Resources)
    outs() << Model.getProcResource(find(Masks, Mask) - Masks.begin())->Name << ':' << Use.size() << ' ';
  outs() << '\t';
  for (const mca::WriteState &Write : Inst.getDefs())
    outs() << M.Registers->getName(Write.getRegisterID()) << ':' << Write.getLatency() << ' ';
  outs() << '\t';
  for (const mca::ReadState &Read : Inst.getUses())
    outs() << M.Registers->getName(Read.getRegisterID()) << ':'
           << Subtarget.getReadAdvanceCycles(&Class, Read.getDescriptor().UseIndex, 0) << ':'
           << Read.isIndependentFromDef() << ' ';
  outs() << '\t' << (Inst.getMayLoad() ? "load " : "") << (Inst.getMayStore() ? "store " : "")
         << (Inst.getHasSideEffects() ? "side-effects " : "") << (Inst.isALoadBarrier() ? "load-barrier " : "")
         << (Inst.isAStoreBarrier() ? "store-barrier " : "")
         << (M.Opcodes->get(Inst.getOpcode()).isCall() ? "call" : "") << '\n';
}

} // namespace

int main() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmParser();
  LLVMInitializeX86Disassembler();
  LLVMInitializeX86TargetMCA();
  std::map<std::string, Mode> Modes;
  Modes.emplace("64", "x86_64-linux-gnu");
  Modes.emplace("32", "i386-linux-gnu");
  Modes.emplace("16", "i386-linux-code16");
  const Mode &Long = Modes.at("64");

  for (unsigned Id = 1; Id < Long.Registers->getNumRegs(); ++Id)
    outs() << "register\t" << Long.Registers->getName(Id) << '\n';

  MapVector<const MCSchedModel *, Processor> Processors;
  for (const SubtargetSubTypeKV &Cpu : Long.Subtarget->getAllProcessorDescriptions()) {
    if (!Cpu.SchedModel->hasInstrSchedModel())
      continue;
    Processor &P = Processors[Cpu.SchedModel];
    P.Names.push_back(Cpu.Key);
    P.Subtarget.reset(Long.X86->createMCSubtargetInfo(Long.Name, Cpu.Key, ""));
  }
  for (auto &[_, P] : Processors)
    describeProcessor(P, *Long.Registers);

  unique_ptr<MCInstrAnalysis> Analysis(Long.X86->createMCInstrAnalysis(Long.Opcodes.get()));
  for (std::string Line; std::getline(std::cin, Line);) {
    SmallVector<StringRef> Fields;
    StringRef(Line).split(Fields, '\t');
    const Mode &M = Modes.at(Fields[0].str());
    std::optional<MCInst> Inst = read(M, Fields[1], Fields[2].str());
    if (!Inst) {
      outs() << "unknown\n";
      continue;
    }
    outs() << "instruction\t" << M.print(*Inst, 0) << '\t' << M.print(*Inst, 1) << '\n';
    for (auto &[_, P] : Processors) {
      mca::InstrumentManager Instruments(*P.Subtarget, *M.Opcodes);
      mca::InstrBuilder Builder(*P.Subtarget, *M.Opcodes, *M.Registers, Analysis.get(), Instruments, 100);
      auto Built = Builder.createInstruction(*Inst, {});
      if (!Built) {
        consumeError(Built.takeError());
        outs() << "unsupported\n";
        continue;
      }
      // LLVM drops a push's or pop's write of the stack pointer here, and crashes on those that declare none.
      StringRef Opcode = M.Opcodes->getName(Inst->getOpcode());
      if (!(*Built)->getDefs().empty() || !(Opcode.starts_with("PUSH") || Opcode.starts_with("POP")))
        unique_ptr<mca::InstrPostProcess>(M.X86->createInstrPostProcess(*P.Subtarget, *M.Opcodes))
            ->postProcessInstruction(**Built, *Inst);
      describeTiming(M, *P.Subtarget, **Built);
    }
  }
}
