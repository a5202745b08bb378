#pragma once

#include "simulate/trace.h"

namespace titan {

// Each gives the weights of a `LinearTable` from layer `source` to layer `target`. The same trace gives the same bits.

/// The chance of each expert given each earlier choice, drawn towards its overall share where examples are few.
std::vector<float> fitTransitions(const Trace& trace, size_t source, size_t target);

/// A logistic regression for each expert, on the earlier router's log-probabilities.
std::vector<float> fitProbe(const Trace& trace, size_t source, size_t target);

}  // namespace titan
