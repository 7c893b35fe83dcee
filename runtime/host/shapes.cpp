// Matches the arguments to their patterns, and finds the size of each axis.
#include "pattern_walk.h"

namespace opmill::host {
namespace {

using std::to_string;

std::string format_item(const table::Op& op, const Item& part) {
  if (part.form == Form::Dots) return "...";
  std::string text;
  for (const int axis : part.axes)
    text += (text.empty() ? "" : ", ") + std::string(item(op.axes, axis).name);
  if (part.form == Form::Group) return "(" + text + ")";
  return part.form == Form::Star ? "*" + text : part.form == Form::Optional ? text + "?" : text;
}

std::string format_pattern(const table::Op& op, List<Item> pattern) {
  std::string text;
  for (const Item& part : pattern) text += (text.empty() ? "" : ", ") + format_item(op, part);
  return "[" + text + "]";
}

}  // namespace

std::string format_sizes(const int64_t* sizes, int rank) {
  std::string text;
  for (int dim = 0; dim < rank; ++dim) text += (dim ? ", " : "") + to_string(sizes[dim]);
  return "[" + text + "]";
}

int64_t Shapes::product(List<int> axes) const {
  int64_t total = 1;
  bool overflows = false;
  for (const int axis : axes) {
    if (axis_sizes_[axis] == 0) return 0;
    overflows |= __builtin_mul_overflow(total, axis_sizes_[axis], &total);
  }
  if (overflows) throw Refusal{"the sizes multiply to more than 2^63 elements"};
  return total;
}

std::string Shapes::describe(int argument) const {
  const View& view = arguments_[argument];
  return item(op_.arguments, argument).name + (": " + format_sizes(view.sizes, view.rank));
}

void Shapes::number_dims() {
  int8_t ranks[kMaxAxes], ranked_by[kMaxAxes];
  for (int axis = 0; axis < count(op_.axes); ++axis) ranks[axis] = 0, ranked_by[axis] = kNone;
  int dots = 0;
  for (int n = 0; n < count(op_.arguments); ++n) {
    if (!arguments_[n].present) continue;
    const table::Argument& argument = item(op_.arguments, n);
    const Ranks own(argument.type.pattern);
    const int extra = arguments_[n].rank - own.least;
    if (extra < 0 || (!own.variadic && extra > own.optional) || extra > kMaxRank) {
      const std::string most = own.optional ? " to " + to_string(own.least + own.optional) : "";
      throw Refusal{argument.name + (" must have " + to_string(own.least)) + most +
                    (own.variadic ? " or more" : "") + " dimension(s), " +
                    format_pattern(op_, argument.type.pattern) + ", but has " +
                    to_string(arguments_[n].rank) + " (" + describe(n) + ")"};
    }
    if (!own.variadic) continue;
    if (own.variadic->form == Form::Dots) {
      dots = extra > dots ? extra : dots;
      continue;
    }
    const int axis = item(own.variadic->axes, 0), other = ranked_by[axis];
    if (other != kNone && ranks[axis] != extra) {
      throw Refusal{argument.name + (" has " + to_string(extra)) + " dimension(s) in *" +
                    item(op_.axes, axis).name + ", but " + item(op_.arguments, other).name +
                    " has " + to_string(ranks[axis]) + " (" + describe(other) + ", " + describe(n) +
                    ")"};
    }
    if (other == kNone) ranks[axis] = extra, ranked_by[axis] = n;
  }
  auto next = [&](int count) {
    if (rank_ + count >= kMaxRank) throw Refusal{"the tensors have over 63 dimensions together"};
    rank_ += count;
    return (bit(count) - 1) << (rank_ - count);
  };
  dots_ = next(dots);
  for (int axis = 0; axis < count(op_.axes); ++axis) {
    const Form form = item(op_.axes, axis).form;
    dims_[axis] = form == Form::Dots ? dots_ : next(form == Form::Star ? ranks[axis] : 1);
  }
  for (int dim = 0; dim < rank_; ++dim) sizes_[dim] = 1, sources_[dim] = kNone;
}

Shapes::Reach Shapes::reach_of(List<int> arguments) const {
  Reach reach;
  for (const int n : arguments) {
    const Placed tensor = {arguments_[n], item(op_.arguments, n).type.pattern, true};
    if (!tensor.view.present) continue;
    reach.present = true;
    for_each_dim(tensor, [&](const Item& part, int place, int dim) {
      if (part.form != Form::Dots) return;
      reach.ranked |= bit(dim);
      if (tensor.view.sizes[place] == sizes_[dim]) reach.held |= bit(dim);
    });
  }
  return reach;
}

void Shapes::pick(const Picked* picked) {
  for (int n = 0; n < count(op_.selectors); ++n) {
    const table::Selector& selector = item(op_.selectors, n);
    const Reach reach = reach_of(selector.within);
    const uint64_t among = reach.present ? reach.ranked : dots_;
    const int rank = __builtin_popcountll(among), bound = rank ? rank : 1;
    const int first = __builtin_popcountll(dots_) - rank;
    uint64_t chosen = selector.held ? reach.held : picked[n].count ? 0 : among;
    for (int k = 0; !selector.held && k < picked[n].count; ++k) {
      const int64_t dim = picked[n].dims[k];
      if (dim < -bound || dim >= bound) {
        throw Refusal{picked[n].name + (" is " + to_string(dim)) + ", but must be in [" +
                          to_string(-bound) + ", " + to_string(bound - 1) + "]",
                      true};
      }
      const uint64_t one = bit(first + (dim < 0 ? dim + bound : dim));
      if (chosen & one) throw Refusal{picked[n].name + (" names " + to_string(dim)) + " twice"};
      chosen |= one;
    }
    for (int axis = 0; axis < count(op_.axes); ++axis) {
      const table::Axis& own = item(op_.axes, axis);
      if (own.form == Form::Dots) dims_[axis] &= own.picked_by >> n & 1 ? chosen : ~chosen;
    }
  }
}

void Shapes::set_size(int dim, int64_t size, int argument, int axis) {
  const bool broadcasts = dots_ & bit(dim);
  if (!(known_ & bit(dim)) || (broadcasts && sizes_[dim] == 1)) {
    sizes_[dim] = size, sources_[dim] = argument, known_ |= bit(dim);
    return;
  }
  if (size == sizes_[dim] || (broadcasts && size == 1)) return;
  const table::Axis& own = item(op_.axes, axis);
  const std::string where = broadcasts ? "dimension " + to_string(dim) + " of the broadcast ..."
                            : own.form == Form::Star ? std::string("axes *") + own.name
                                                     : std::string("axis ") + own.name;
  const int other = sources_[dim];
  throw Refusal{item(op_.arguments, argument).name + (" has size " + to_string(size)) + " in " +
                where + ", but " + item(op_.arguments, other).name + " has " +
                to_string(sizes_[dim]) + " (" + describe(other) + ", " + describe(argument) + ")"};
}

void Shapes::match(int argument) {
  const View& view = arguments_[argument];
  const Placed tensor = {view, item(op_.arguments, argument).type.pattern, true};
  for_each_dim(tensor, [&](const Item& part, int place, int dim) {
    if (dim == kNone) return;
    set_size(dim, place == kNone ? 1 : view.sizes[place], argument, item(part.axes, 0));
    if (place != kNone) real_ |= bit(dim);
  });
}

bool Shapes::solve_group(int argument, const Item& group, int64_t total, bool last_chance) {
  const uint64_t unknown = dims_of(group.axes) & ~known_;
  if (!last_chance && (unknown & (unknown - 1))) return false;
  const int64_t others = product(group.axes);
  // With a zero among the others, any size fits: another tensor may yet tell which.
  if (unknown && others == 0 && total == 0 && !last_chance) return false;
  if (unknown && others ? total % others != 0 : total != others) {
    std::string sizes;
    for (const int axis : group.axes) {
      if (dims_[axis] & unknown) continue;
      sizes += (sizes.empty() ? "" : ", ") + std::string(item(op_.axes, axis).name) + "=" +
               to_string(axis_sizes_[axis]);
    }
    throw Refusal{item(op_.arguments, argument).name + (" has size " + to_string(total)) +
                  " in axis " + format_item(op_, group) + ", which does not fit " + sizes + " (" +
                  describe(argument) + ")"};
  }
  for (const int axis : group.axes) {
    if (!(dims_[axis] & unknown)) continue;
    const int dim = lowest(dims_[axis]);
    sizes_[dim] = axis_sizes_[axis] = dim != lowest(unknown) ? 1 : others ? total / others : 0;
    sources_[dim] = argument;
  }
  known_ |= unknown, real_ |= unknown;
  return unknown != 0;
}

void Shapes::apply(const table::Tie& tie) {
  const int dim = lowest(dims_[tie.axis]), source = sources_[dim];
  const int64_t size = tie.size(values_);
  if (size >= 0 && (!(known_ & bit(dim)) || size == sizes_[dim])) {
    sizes_[dim] = axis_sizes_[tie.axis] = size;
    known_ |= bit(dim), real_ |= bit(dim);
    return;
  }
  const std::string name = item(op_.axes, tie.axis).name, value = to_string(size);
  const std::string wanted = tie.source + (value == tie.source ? "" : ", which is " + value);
  if (size < 0) throw Refusal{"axis " + name + " cannot have the size " + wanted};
  if (source == kNone) {
    throw Refusal{"axis " + name + " has size " + to_string(sizes_[dim]) + ", but must be " +
                  wanted};
  }
  throw Refusal{item(op_.arguments, source).name + (" has size " + to_string(sizes_[dim])) +
                " in axis " + name + ", but it must be " + wanted + " (" + describe(source) + ")"};
}

// Ties and groups give each other sizes. What only absent tensors could tell stays 1.
void Shapes::solve() {
  for (const bool last_chance : {false, true}) {
    for (uint64_t before = ~known_; before != known_;) {
      before = known_;
      for (const table::Tie& tie : op_.ties) {
        uint64_t needs = 0;
        for (uint64_t axes = tie.needs; axes; axes &= axes - 1) needs |= dims_[lowest(axes)];
        if (!(needs & ~known_)) apply(tie);
      }
      for (int n = 0; n < count(op_.arguments); ++n) {
        const Placed tensor = {arguments_[n], item(op_.arguments, n).type.pattern, true};
        if (!tensor.view.present) continue;
        for_each_dim(tensor, [&](const Item& part, int place, int dim) {
          if (dim == kNone) solve_group(n, part, tensor.view.sizes[place], last_chance);
        });
      }
    }
  }
}

void Shapes::bind(const View* arguments, const Picked* picked) {
  arguments_ = arguments;
  number_dims();
  for (int n = 0; n < count(op_.arguments); ++n) {
    if (arguments[n].present) match(n);
  }
  pick(picked);
  bool unsolved = count(op_.ties) > 0;
  for (int axis = 0; axis < count(op_.axes); ++axis) {
    int64_t size = 1;
    for (uint64_t dims = dims_[axis]; dims; dims &= dims - 1) {
      if (__builtin_mul_overflow(size, sizes_[lowest(dims)], &size)) {
        throw Refusal{"the sizes multiply to more than 2^63 elements"};
      }
    }
    axis_sizes_[axis] = size;
  }
  for (const table::Argument& argument : op_.arguments) {
    for (const Item& part : argument.type.pattern) unsolved |= part.form == Form::Group;
  }
  if (unsolved) solve();
}

void Shapes::set_selected(int axis, int64_t size) {
  sizes_[lowest(dims_[axis])] = axis_sizes_[axis] = size;
  known_ |= dims_[axis];
}

}  // namespace opmill::host
