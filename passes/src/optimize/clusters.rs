//! Orders functions so that each stands close behind its busiest caller, and the busiest bytes stand together. This is the
//! call-chain clustering of Ottoni and Maher ("Optimizing Function Placement for Large-Scale Data-Center Applications", 2017).

/// A cluster stops growing at this size, beyond which nearness gains nothing.
const CLUSTER_LIMIT: u64 = 1 << 20;
/// A function stays out of a cluster whose density it would lower by more than this factor, or that would so lower its own.
const DILUTION_LIMIT: f64 = 8.0;

pub(super) struct Node {
    pub size: u64,
    /// The bytes that it runs.
    pub weight: f64,
    /// The position of the node that calls it most.
    pub caller: Option<usize>,
}

struct Cluster {
    members: Vec<usize>,
    size: u64,
    weight: f64,
}

impl Cluster {
    fn density(&self) -> f64 {
        self.weight / self.size.max(1) as f64
    }
}

/// The positions of the nodes, in their new order.
pub(super) fn order(nodes: &[Node]) -> Vec<usize> {
    let cluster = |(nth, node): (usize, &Node)| Cluster { members: vec![nth], size: node.size, weight: node.weight };
    let (mut clusters, mut homes): (Vec<_>, Vec<_>) =
        (nodes.iter().enumerate().map(cluster).collect(), (0..nodes.len()).collect());
    let mut by_density = homes.clone();
    by_density.sort_by(|&one, &other| clusters[other].density().total_cmp(&clusters[one].density()));
    for callee in by_density {
        let Some(host) = nodes[callee].caller.map(|caller| homes[caller]).filter(|&host| host != homes[callee]) else {
            continue;
        };
        let (guest, own) = (homes[callee], &clusters[host]);
        let (size, weight) = (own.size + clusters[guest].size, own.weight + clusters[guest].weight);
        if size <= CLUSTER_LIMIT
            && weight / size as f64 * DILUTION_LIMIT >= own.density().max(clusters[guest].density())
        {
            let mut members = std::mem::take(&mut clusters[guest].members);
            members.iter().for_each(|&member| homes[member] = host);
            clusters[host].members.append(&mut members);
            (clusters[host].size, clusters[host].weight) = (size, weight);
        }
    }
    clusters.sort_by(|one, other| other.density().total_cmp(&one.density()));
    clusters.into_iter().flat_map(|cluster| cluster.members).collect()
}
