#pragma once

namespace tally::internal {

// An object's place in a Ring. It has one such base for each ring that it can be in, told apart by
// `Tag`.
template <typename Tag>
struct RingLink {
  RingLink() = default;
  RingLink(const RingLink&) = delete;
  RingLink& operator=(const RingLink&) = delete;

  RingLink* older = this;
  RingLink* newer = this;
};

// Objects in the order in which they were appended. It neither owns them nor allocates.
template <typename Object, typename Tag>
class Ring {
 public:
  using Link = RingLink<Tag>;

  // Null if it is empty.
  Object* oldest() { return ObjectAt(ends_.newer); }
  Object* newest() { return ObjectAt(ends_.older); }

  void Append(Link& link) {
    Link* const last = ends_.older;
    link.older = last;
    link.newer = &ends_;
    last->newer = &link;
    ends_.older = &link;
  }

  void Remove(Link& link) {
    link.older->newer = link.newer;
    link.newer->older = link.older;
  }

 private:
  Object* ObjectAt(Link* link) { return link == &ends_ ? nullptr : static_cast<Object*>(link); }

  Link ends_;
};

}  // namespace tally::internal
