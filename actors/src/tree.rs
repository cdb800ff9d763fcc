//! The k-ary tree that fences, launches and output travel through.
//!
//! Every subtree is a contiguous range that starts with its root, so gathering a subtree is
//! concatenation, and the result comes out in order.

use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct Tree {
    size: u32,
    width: u32,
}

impl Tree {
    pub fn new(size: u32, width: u32) -> Self {
        Self { size, width: width.max(1) }
    }

    /// The subtrees just below the root of `subtree`, as equal in size as can be.
    pub fn children(self, subtree: Range<u32>) -> impl Iterator<Item = Range<u32>> {
        let below = u64::from(subtree.end - subtree.start - 1);
        let count = below.min(self.width.into());
        let edge = move |child: u64| subtree.start + 1 + (child * below / count) as u32;
        (0..count).map(move |child| edge(child)..edge(child + 1))
    }

    /// The subtrees that hold `node`, from the whole tree down to its own.
    pub fn path(self, node: u32) -> impl Iterator<Item = Range<u32>> {
        std::iter::successors(Some(0..self.size), move |subtree| {
            self.children(subtree.clone()).find(|child| child.contains(&node))
        })
    }

    pub fn subtree(self, node: u32) -> Range<u32> {
        self.path(node).last().unwrap_or(0..self.size)
    }

    pub fn parent(self, node: u32) -> Option<u32> {
        self.path(node).map(|subtree| subtree.start).filter(|&root| root != node).last()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_node_is_the_child_of_its_parent_and_of_no_other() {
        for (size, width) in (1..40).flat_map(|size| (1..10).map(move |width| (size, width))) {
            let tree = Tree::new(size, width);
            let mut parents = vec![None; size as usize];
            for node in 0..size {
                assert_eq!(tree.subtree(node).start, node);
                assert!(tree.children(tree.subtree(node)).count() <= width as usize);
                for child in tree.children(tree.subtree(node)) {
                    assert_eq!(parents[child.start as usize].replace(node), None);
                }
            }
            assert!((0..size).all(|node| parents[node as usize] == tree.parent(node)));
            assert!(parents[1..].iter().all(Option::is_some));
        }
    }

    #[test]
    fn depth_is_logarithmic() {
        assert_eq!((0..4096).map(|node| Tree::new(4096, 8).path(node).count()).max(), Some(5));
    }
}
