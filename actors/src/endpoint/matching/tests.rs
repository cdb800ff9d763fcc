use proptest::prelude::*;

use super::*;

#[derive(Clone, Debug)]
enum Move {
    Arrive(Label),
    Receive(Filter),
    Peek(Filter),
    Cancel(usize),
    PutBack(usize),
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let label = (0u32..3, 0u64..64).prop_map(|(source, tag)| Label { source, tag });
    let filter =
        (prop::option::of(0u32..3), 0u64..64, prop_oneof![4 => Just(0), 2 => Just(7), 1 => 0u64..64])
            .prop_map(|(source, tag, ignore)| Filter { source, tag, ignore });
    let one = prop_oneof![
        8 => label.prop_map(Move::Arrive),
        8 => filter.clone().prop_map(Move::Receive),
        2 => filter.prop_map(Move::Peek),
        2 => any::<usize>().prop_map(Move::Cancel),
        1 => any::<usize>().prop_map(Move::PutBack),
    ];
    prop::collection::vec(one, 0..1500)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn both_queues_behave_like_plain_lists(moves in moves()) {
        let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
        let (mut receives, mut messages, mut taken) = (Vec::new(), Vec::<(u64, Label)>::new(), Vec::new());
        for (now, next) in (0u64..).zip(moves) {
            let oldest_for = |filter: Filter| messages.iter().position(|&(_, label)| filter.accepts(label));
            match next {
                Move::Arrive(label) => {
                    let expected = receives.iter().position(|(_, filter, _): &(u64, Filter, u64)| filter.accepts(label));
                    prop_assert_eq!(posted.take(label), expected.map(|at| receives.remove(at).2));
                    if expected.is_none() {
                        unexpected.push(now, label, ());
                        messages.push((now, label));
                    }
                }
                Move::Receive(filter) => {
                    let expected = oldest_for(filter).map(|at| messages.remove(at));
                    prop_assert_eq!(unexpected.take(filter).map(|(arrival, label, ())| (arrival, label)), expected);
                    match expected {
                        Some(message) => taken.push(message),
                        None => receives.push((posted.post(filter, now), filter, now)),
                    }
                }
                Move::Peek(filter) => {
                    prop_assert_eq!(unexpected.peek(filter).map(|&(label, ())| label), oldest_for(filter).map(|at| messages[at].1));
                }
                Move::Cancel(which) if !receives.is_empty() => {
                    let (number, _, receive) = receives.remove(which % receives.len());
                    prop_assert_eq!(posted.cancel(number), Some(receive));
                }
                Move::PutBack(which) if !taken.is_empty() => {
                    let (arrival, label) = taken.swap_remove(which % taken.len());
                    unexpected.put_back(arrival, label, ());
                    messages.insert(messages.partition_point(|&(other, _)| other < arrival), (arrival, label));
                }
                Move::Cancel(_) | Move::PutBack(_) => {}
            }
            prop_assert_eq!((posted.len(), unexpected.len()), (receives.len(), messages.len()));
        }
    }
}
