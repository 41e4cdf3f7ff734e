// An earlier job, fitted to data that has other columns.
#pragma once

#include "data/init/survey.h"

namespace tbe {

/// Of the latest files that have the same columns. Older ones of a log may have others.
Survey survey_latest_files(DataConfig data);

/// Turns a job of epochs into one that follows its folders. Returns notes.
std::vector<std::string> make_it_follow(LoadedJob& loaded);

/// Drops the inputs whose columns the surveyed data lacks, and adds some for its new columns. All
/// else stays, so that the job can take over the earlier model. Returns a sentence for each change.
std::vector<std::string> extend_job(LoadedJob& loaded, const Survey& survey);

}  // namespace tbe
