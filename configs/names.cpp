#include "configs/names.h"

namespace baton {

std::string_view name_of(Precision value) { return kPrecisionNames.at(static_cast<size_t>(value)); }
std::string_view name_of(BaseDtype value) { return kBaseDtypeNames.at(static_cast<size_t>(value)); }
std::string_view name_of(ScheduleKind value) { return kScheduleNames.at(static_cast<size_t>(value)); }
std::string_view name_of(PartitionMethod value) { return kPartitionNames.at(static_cast<size_t>(value)); }
std::string_view name_of(Recompute value) { return kRecomputeNames.at(static_cast<size_t>(value)); }
std::string_view name_of(OptimizerType value) { return kOptimizerNames.at(static_cast<size_t>(value)); }
std::string_view name_of(SchedulerType value) { return kSchedulerNames.at(static_cast<size_t>(value)); }
std::string_view name_of(KernelChoice value) { return kKernelNames.at(static_cast<size_t>(value)); }

}  // namespace baton
