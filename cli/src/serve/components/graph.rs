//! Draws a flow's nodes from top to bottom, each below all that it needs. A loop is a box around its own nodes.

use std::collections::BTreeSet;

use bogie_swarm_flow::NodeOutline;
use maud::{Markup, html};
use unicode_width::UnicodeWidthChar;

use super::text::line;

const NODE: Size = Size { width: 176.0, height: 46.0 };
const GAP: Size = Size { width: 20.0, height: 34.0 };
/// The width reserved for an edge in each row that it passes through.
const LANE: f64 = 4.0;
/// The space around a loop's nodes.
const PADDING: f64 = 14.0;
/// The space above a loop's nodes, for its name.
const HEADER: f64 = 48.0;
/// The width reserved beside the nodes for the edge from a gate back to the node that it revises.
const DETOUR: f64 = 96.0;

#[derive(Clone, Copy, Default)]
struct Size {
    width: f64,
    height: f64,
}

/// A node, or a point at which an edge passes a row.
#[derive(Default)]
struct GraphCell {
    row: usize,
    above: Vec<usize>,
    x: f64,
    y: f64,
    size: Size,
    inner: Option<Markup>,
    /// True if a gate's back edge begins or ends here. Such a cell goes at the right of its row.
    has_detour: bool,
}

pub fn graph(nodes: &[NodeOutline]) -> Markup {
    let (drawing, size) = draw(nodes);
    let width = size.width + 4.0;
    let height = size.height + 4.0;
    html! {
        svg.graph.broad[width > 900.0] viewBox={ "-2 -2 " (width) " " (height) } width=(width) height=(height)
            role="img" aria-label=(description(nodes)) {
            (drawing)
        }
    }
}

fn description(nodes: &[NodeOutline]) -> String {
    let one = |(node, (_, needs)): (&NodeOutline, (usize, Vec<usize>))| {
        let needs: Vec<_> = needs.iter().map(|&need| &*nodes[need].name).collect();
        let after = if needs.is_empty() { String::new() } else { format!(", after {}", needs.join(" and ")) };
        format!("{} {}{after}. {}", node.kind, node.name, description(&node.nodes))
    };
    line(&nodes.iter().zip(order(nodes)).map(one).collect::<String>(), 2000)
}

/// Returns each node's row and its direct dependencies, leaving out those that another dependency implies.
fn order(nodes: &[NodeOutline]) -> Vec<(usize, Vec<usize>)> {
    let mut rows = vec![None::<usize>; nodes.len()];
    let mut above = vec![BTreeSet::new(); nodes.len()];
    let mut direct = vec![Vec::new(); nodes.len()];
    loop {
        let left = || (0..nodes.len()).filter(|&node| rows[node].is_none());
        let ready = left().find(|&node| nodes[node].needs.iter().all(|&need| rows[need].is_some()));
        // A draft may have a cycle. It is drawn without the edge that closes it.
        let Some(node) = ready.or_else(|| left().next()) else { break };
        let needs: Vec<_> = nodes[node].needs.iter().copied().filter(|&need| rows[need].is_some()).collect();
        let implied: BTreeSet<usize> = needs.iter().flat_map(|&need| &above[need]).copied().collect();
        rows[node] = Some(needs.iter().filter_map(|&need| rows[need]).max().map_or(0, |row| row + 1));
        direct[node] = needs.iter().copied().filter(|need| !implied.contains(need)).collect();
        above[node] = implied.into_iter().chain(needs).collect();
    }
    rows.into_iter().map(Option::unwrap_or_default).zip(direct).collect()
}

/// Returns a cell for each of `nodes`, in their order, followed by the cells that edges pass through.
fn cells(nodes: &[NodeOutline]) -> Vec<GraphCell> {
    let cell = |(node, (row, above)): (&NodeOutline, (usize, Vec<usize>))| {
        let inner = (!node.nodes.is_empty()).then(|| draw(&node.nodes));
        let padded =
            |Size { width, height }| Size { width: width + 2.0 * PADDING, height: height + PADDING + HEADER };
        let size = inner.as_ref().map_or(NODE, |(_, size)| padded(*size));
        GraphCell { row, above, size, inner: inner.map(|(drawing, _)| drawing), ..GraphCell::default() }
    };
    let mut cells: Vec<_> = nodes.iter().zip(order(nodes)).map(cell).collect();
    for (gate, revised) in nodes.iter().enumerate().filter_map(|(gate, node)| Some((gate, node.revises?))) {
        cells[gate].has_detour = true;
        cells[revised].has_detour = true;
    }
    // Edges that leave the same node share their cells on the way down.
    let mut lanes = std::collections::HashMap::new();
    for node in 0..nodes.len() {
        for edge in 0..cells[node].above.len() {
            let mut from = cells[node].above[edge];
            for row in cells[from].row + 1..cells[node].row {
                from = *lanes.entry(from).or_insert_with(|| {
                    cells.push(GraphCell {
                        row,
                        above: vec![from],
                        size: Size { width: LANE, height: 0.0 },
                        ..GraphCell::default()
                    });
                    cells.len() - 1
                });
            }
            cells[node].above[edge] = from;
        }
    }
    cells
}

/// Positions each row's cells side by side, in the order of the cells above them, and returns the size of the
/// whole.
fn lay_out(cells: &mut [GraphCell]) -> Size {
    let mut rows = vec![Vec::new(); cells.iter().map(|cell| cell.row + 1).max().unwrap_or(0)];
    for (index, cell) in cells.iter().enumerate() {
        rows[cell.row].push(index);
    }
    let width_of = |row: &[usize], cells: &[GraphCell]| {
        row.iter().map(|&cell| cells[cell].size.width + GAP.width).sum::<f64>() - GAP.width
    };
    let width = rows.iter().map(|row| width_of(row, cells)).fold(NODE.width, f64::max);
    let mut y = 0.0;
    for row in &mut rows {
        let mean_parent_x = |cell: &GraphCell| {
            cell.above.iter().map(|&above| cells[above].x).sum::<f64>() / cell.above.len().max(1) as f64
        };
        row.sort_by(|&a, &b| {
            cells[a]
                .has_detour
                .cmp(&cells[b].has_detour)
                .then(mean_parent_x(&cells[a]).total_cmp(&mean_parent_x(&cells[b])))
        });
        let height = row.iter().map(|&cell| cells[cell].size.height).fold(0.0, f64::max);
        let mut x = (width - width_of(row, cells)) / 2.0;
        for &cell in &*row {
            let cell = &mut cells[cell];
            (cell.x, cell.y) = (x + cell.size.width / 2.0, y);
            if cell.size.height == 0.0 {
                cell.size.height = height;
            }
            x += cell.size.width + GAP.width;
        }
        y += height + GAP.height;
    }
    Size { width, height: (y - GAP.height).max(0.0) }
}

fn draw(nodes: &[NodeOutline]) -> (Markup, Size) {
    let mut cells = cells(nodes);
    let Size { width, height } = lay_out(&mut cells);
    let returns: Vec<_> =
        nodes.iter().zip(&cells).filter_map(|(node, gate)| Some((gate, &cells[node.revises?]))).collect();
    let side = |cell: &GraphCell| (cell.x + cell.size.width / 2.0, cell.y + NODE.height / 2.0);
    let reach = returns
        .iter()
        .map(|(gate, revised)| side(gate).0.max(side(revised).0) + DETOUR)
        .fold(width, f64::max);
    let drawing = html! {
        @for (index, cell) in cells.iter().enumerate() {
            @for above in cell.above.iter().map(|&above| &cells[above]) {
                @let bend = cell.y - GAP.height / 2.0;
                @let end = cell.y - 6.0;
                @let (x0, y0, x1, y1) = (above.x, above.y + above.size.height, cell.x, cell.y);
                path.edge d=(format!("M{x0} {y0}V{}C{x0} {bend} {x1} {bend} {x1} {end}V{y1}", y1 - GAP.height)) {}
            }
            @if index >= nodes.len() {
                path.edge d=(format!("M{} {}v{}", cell.x, cell.y, cell.size.height)) {}
            } @else if !cell.above.is_empty() {
                path.arrow d=(format!("M{} {}l-4 -7h8z", cell.x, cell.y)) {}
            }
        }
        @for (gate, revised) in &returns {
            @let ((x0, y0), (x1, y1)) = (side(gate), side(revised));
            @let far = x0.max(x1);
            path.edge.back d=(format!("M{x0} {y0}C{0} {y0} {0} {y1} {x1} {y1}", far + 34.0)) {}
            path.arrow d=(format!("M{x1} {y1}l7 -4v8z")) {}
            text.remark x=(far + 30.0) y=((y0 + y1) / 2.0 + 4.0) { "comments" }
        }
        @for (node, cell) in nodes.iter().zip(&cells) { (node_box(node, cell)) }
    };
    (drawing, Size { width: reach, height })
}

fn node_box(node: &NodeOutline, cell: &GraphCell) -> Markup {
    let kind = match &*node.kind {
        "exec" => "command",
        "human" => "gate",
        kind => kind,
    };
    let remark =
        [kind].into_iter().chain(node.remarks.iter().map(String::as_str)).collect::<Vec<_>>().join(" · ");
    let room = cell.size.width - 24.0;
    html! {
        g.node data-kind=(kind) transform=(format!("translate({} {})", cell.x - cell.size.width / 2.0, cell.y)) {
            title { (line(&node.name, 200)) "\n" (line(&remark, 400)) }
            rect width=(cell.size.width) height=(cell.size.height) rx="7" {}
            // The inner `svg` clips the text, in case the reader's font is wider than `fitted` assumes.
            svg x="12" width=(room + 6.0) height=(NODE.height) {
                text y="20" { (fitted(&node.name, room / 13.0)) }
                text.remark y="36" { (fitted(&remark, room / 10.0)) }
            }
            @if let Some(inner) = &cell.inner {
                g transform=(format!("translate({} {})", PADDING, HEADER)) { (inner) }
            }
        }
    }
}

/// `text` on one line, cut to about `ems` times the size of a bold font.
fn fitted(text: &str, ems: f64) -> String {
    let width = |character: char| match character {
        'i' | 'j' | 'l' | 'f' | 't' | 'r' | ' ' | '.' | ',' | '-' | '·' => 0.4,
        'm' | 'w' | 'M' | 'W' => 1.0,
        'A'..='Z' => 0.76,
        _ if character.width() == Some(2) => 1.1,
        _ => 0.65,
    };
    let whole = line(text, 200);
    if whole.chars().map(width).sum::<f64>() <= ems {
        return whole;
    }
    let mut used = 1.0;
    let fits = |character: &char| {
        used += width(*character);
        used <= ems
    };
    whole.chars().take_while(fits).chain(['…']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_graph_is_drawn_downwards_and_nothing_overlaps() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut nodes = vec![NodeOutline::default(); rng.usize(1..12)];
            let count = nodes.len();
            for node in &mut nodes {
                node.needs = (0..count).filter(|_| rng.u8(..5) == 0).collect();
            }
            let mut cells = cells(&nodes);
            let width = lay_out(&mut cells).width;
            for (index, cell) in cells.iter().enumerate() {
                assert!(cell.above.iter().all(|&above| cells[above].row + 1 == cell.row), "seed {seed}");
                assert!(
                    cell.x >= cell.size.width / 2.0 && cell.x + cell.size.width / 2.0 <= width,
                    "seed {seed}"
                );
                let is_apart =
                    |other: &GraphCell| (other.x - cell.x).abs() > (other.size.width + cell.size.width) / 2.0;
                assert!(
                    cells[..index].iter().filter(|other| other.row == cell.row).all(is_apart),
                    "seed {seed}"
                );
            }
        }
    }
}
