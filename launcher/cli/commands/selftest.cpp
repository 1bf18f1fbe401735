#include "launcher/cli/selftest/selftest.h"

#include <baton/layer.h>
#include <fmt/ranges.h>

#include <array>

#include "base/host.h"
#include "base/units.h"
#include "configs/names.h"
#include "engine/device/memory.h"
#include "launcher/cli/commands/commands.h"
#include "launcher/cli/loaded_model.h"
#include "launcher/runtime/kernel_choice.h"
#include "launcher/runtime/machine.h"
#include "launcher/runtime/version.h"
#include "layers/kernels/kernels.h"
#include "layers/kernels/self_check.h"

namespace baton {
namespace {

constexpr std::array<int64_t, 3> kRealHeadSizes{64, 128, 256};

std::string mpi_library() {
  std::string text(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
  int length = 0;
  MPI_Get_library_version(text.data(), &length);  // Allowed before MPI has started.
  return text.substr(0, text.find_first_of(std::string_view(",\n\0", 3)));
}

void describe_setting(Job& job, const Device& device, const Kernels& kernels) {
  const auto row = [&](std::string_view label, std::string_view value) {
    job.console().line(printable(fmt::format("{:<9}{}", label, value)));
  };
  row("build", build_name());
  row("software", mpi_library() + (accelerator() != nullptr ? ", " + accelerator()->software() : ""));
  row("kernels", kernels.name());

  std::string own =
      fmt::format("{}: {}, {}", host_name(), processor_name(), plural(device.threads, "thread"));
  if (const auto& gpu = device.gpu) {
    own += fmt::format("; GPU {}, {}, {} free, UUID {}", int{gpu->device.index()}, gpu->name,
                       format_bytes(free_gpu_bytes(gpu->device)), gpu->uuid);
  }
  const std::vector<std::string> ranks = job.world().gather(own);
  for (size_t rank = 0; rank < ranks.size(); ++rank) row(fmt::format("rank {}", rank), ranks[rank]);
  job.console().line("");
}

void test_kernels(Job& job, const Device& device, const Kernels& kernels, Findings& findings) {
  struct Row {
    std::string name;
    std::string problem;
    std::vector<std::string> errors;
  };
  std::vector<Row> rows;
  for (const Precision precision : {Precision::Fp32, Precision::Bf16, Precision::Fp16}) {
    if (precision == Precision::Bf16 && device.gpu && !device.gpu->has_bf16) continue;
    job.activity().begin(fmt::format("checking the kernels in {}", name_of(precision)));
    auto checks = check_kernels(kernels, device.hardware.device, compute_dtype(precision));
    for (const int64_t head_dim : kRealHeadSizes) {
      checks.push_back(check_attention(kernels, device.hardware.device, compute_dtype(precision), head_dim));
      checks.back().name += fmt::format(", heads of {}", head_dim);
    }
    rows.resize(checks.size());
    for (size_t i = 0; i < checks.size(); ++i) {
      rows[i].name = checks[i].name;
      rows[i].errors.push_back(fmt::format("{} {:.0e}", name_of(precision), checks[i].error));
      if (rows[i].problem.empty() && !checks[i].passed())
        rows[i].problem = fmt::format("in {} it {}", name_of(precision), checks[i].problem);
    }
  }
  for (const Row& row : rows)
    findings.add("kernel " + row.name, row.problem, fmt::format("off by {}", fmt::join(row.errors, ", ")));
}

ExitStatus selftest(Job& job, const Arguments& arguments) {
  // The tuned kernels stay out until the report has begun, in case they crash.
  Config config{.device = device_option(job, arguments), .kernels = KernelChoice::Portable};
  Device device = open_device(job, config);
  config.kernels = KernelChoice::Tuned;
  std::shared_ptr<const Kernels> tuned;
  together(job.world(), [&] { tuned = kernels_for(config, device.gpu.has_value()); });
  describe_setting(job, device, *tuned);

  Findings findings(job);
  test_kernels(job, device, *tuned, findings);
  if (findings.failed() == 0) {
    device.hardware.kernels = tuned;
  } else {
    job.console().line("The portable kernels stand in from here on.");
  }
  test_transports(job, device, findings);
  test_same_bits(job, device, findings);

  const int total = findings.passed() + findings.failed();
  if (findings.failed() > 0) {
    throw AgreedExit(
        {ExitStatus::Failed,
         fmt::format("{} of {} checks failed. Please report all of this output.", findings.failed(), total)});
  }
  job.console().line(fmt::format("\nAll {} checks passed on {}, {}.", total,
                                 plural(job.world().size(), "rank"),
                                 device.gpu ? "on the GPU" : "on the CPU"));
  return ExitStatus::Finished;
}

}  // namespace

Command selftest_command() {
  return {"selftest",
          "Check the transports, the kernels and the same bits on these ranks and devices",
          Command::Operands::None,
          {kDeviceOption},
          selftest,
          Command::Span::Long};
}

}  // namespace baton
