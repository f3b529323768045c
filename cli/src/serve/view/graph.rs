//! Draws a flow's nodes from top to bottom, each below all that it needs. A loop is a box around its own nodes.

use std::collections::BTreeSet;

use bogie_swarm_flow::Outline;
use maud::{Markup, html};

use super::text::line;

const NODE: (f64, f64) = (176.0, 46.0);
const GAP: (f64, f64) = (20.0, 34.0);
/// The room that an edge keeps in each row that it passes.
const LANE: f64 = 4.0;
/// Around a loop's nodes, and above them for its name.
const PADDING: (f64, f64) = (14.0, 48.0);
/// Beside the nodes, for the way back from a gate.
const DETOUR: f64 = 84.0;

/// A node, or a point at which an edge passes a row.
#[derive(Default)]
struct Cell {
    row: usize,
    above: Vec<usize>,
    x: f64,
    y: f64,
    size: (f64, f64),
    inner: Option<Markup>,
    /// Whether the way back from a gate begins or ends here. It needs the right of its row.
    has_detour: bool,
}

pub fn graph(nodes: &[Outline]) -> Markup {
    let (drawing, (width, height)) = draw(nodes);
    let (width, height) = (width + 4.0, height + 4.0);
    html! {
        svg.graph.broad[width > 900.0] viewBox={ "-2 -2 " (width) " " (height) } width=(width) height=(height)
            role="img" aria-label=(words(nodes)) {
            (drawing)
        }
    }
}

fn words(nodes: &[Outline]) -> String {
    let one = |(node, (_, needs)): (&Outline, (usize, Vec<usize>))| {
        let needs: Vec<_> = needs.iter().map(|&need| &*nodes[need].name).collect();
        let after = if needs.is_empty() { String::new() } else { format!(", after {}", needs.join(" and ")) };
        format!("{} {}{after}. {}", node.kind, node.name, words(&node.nodes))
    };
    line(&nodes.iter().zip(order(nodes)).map(one).collect::<String>(), 2000)
}

/// For each node its row, and the nodes that it needs but does not already wait for through another.
fn order(nodes: &[Outline]) -> Vec<(usize, Vec<usize>)> {
    let (mut rows, mut above) = (vec![None::<usize>; nodes.len()], vec![BTreeSet::new(); nodes.len()]);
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

/// The cells of `nodes` come first, in their order.
fn cells(nodes: &[Outline]) -> Vec<Cell> {
    let cell = |(node, (row, above)): (&Outline, (usize, Vec<usize>))| {
        let inner = (!node.nodes.is_empty()).then(|| draw(&node.nodes));
        let padded = |(width, height)| (width + 2.0 * PADDING.0, height + PADDING.0 + PADDING.1);
        let size = inner.as_ref().map_or(NODE, |(_, size)| padded(*size));
        Cell { row, above, size, inner: inner.map(|(drawing, _)| drawing), ..Cell::default() }
    };
    let mut cells: Vec<_> = nodes.iter().zip(order(nodes)).map(cell).collect();
    for (gate, revised) in nodes.iter().enumerate().filter_map(|(gate, node)| Some((gate, node.revises?))) {
        (cells[gate].has_detour, cells[revised].has_detour) = (true, true);
    }
    // Edges from one node share their way down.
    let mut lanes = std::collections::HashMap::new();
    for node in 0..nodes.len() {
        for edge in 0..cells[node].above.len() {
            let mut from = cells[node].above[edge];
            for row in cells[from].row + 1..cells[node].row {
                from = *lanes.entry(from).or_insert_with(|| {
                    cells.push(Cell { row, above: vec![from], size: (LANE, 0.0), ..Cell::default() });
                    cells.len() - 1
                });
            }
            cells[node].above[edge] = from;
        }
    }
    cells
}

/// Puts each row's cells side by side, in the order of those above them, and gives the size of the whole.
fn place(cells: &mut [Cell]) -> (f64, f64) {
    let mut rows = vec![Vec::new(); cells.iter().map(|cell| cell.row + 1).max().unwrap_or(0)];
    cells.iter().enumerate().for_each(|(index, cell)| rows[cell.row].push(index));
    let width_of = |row: &[usize], cells: &[Cell]| {
        row.iter().map(|&cell| cells[cell].size.0 + GAP.0).sum::<f64>() - GAP.0
    };
    let (width, mut y) = (rows.iter().map(|row| width_of(row, cells)).fold(NODE.0, f64::max), 0.0);
    for row in &mut rows {
        let pull = |cell: &Cell| {
            cell.above.iter().map(|&above| cells[above].x).sum::<f64>() / cell.above.len().max(1) as f64
        };
        row.sort_by(|&a, &b| {
            cells[a].has_detour.cmp(&cells[b].has_detour).then(pull(&cells[a]).total_cmp(&pull(&cells[b])))
        });
        let height = row.iter().map(|&cell| cells[cell].size.1).fold(0.0, f64::max);
        let mut x = (width - width_of(row, cells)) / 2.0;
        for &cell in &*row {
            let cell = &mut cells[cell];
            (cell.x, cell.y) = (x + cell.size.0 / 2.0, y);
            cell.size.1 = if cell.size.1 == 0.0 { height } else { cell.size.1 };
            x += cell.size.0 + GAP.0;
        }
        y += height + GAP.1;
    }
    (width, (y - GAP.1).max(0.0))
}

fn draw(nodes: &[Outline]) -> (Markup, (f64, f64)) {
    let mut cells = cells(nodes);
    let (width, height) = place(&mut cells);
    let returns: Vec<_> =
        nodes.iter().zip(&cells).filter_map(|(node, gate)| Some((gate, &cells[node.revises?]))).collect();
    let side = |cell: &Cell| (cell.x + cell.size.0 / 2.0, cell.y + NODE.1 / 2.0);
    let reach = returns
        .iter()
        .map(|(gate, revised)| side(gate).0.max(side(revised).0) + DETOUR)
        .fold(width, f64::max);
    let drawing = html! {
        @for (index, cell) in cells.iter().enumerate() {
            @for above in cell.above.iter().map(|&above| &cells[above]) {
                @let (bend, end) = (cell.y - GAP.1 / 2.0, cell.y - 6.0);
                @let (x0, y0, x1, y1) = (above.x, above.y + above.size.1, cell.x, cell.y);
                path.edge d=(format!("M{x0} {y0}V{}C{x0} {bend} {x1} {bend} {x1} {end}V{y1}", y1 - GAP.1)) {}
            }
            @if index >= nodes.len() {
                path.edge d=(format!("M{} {}v{}", cell.x, cell.y, cell.size.1)) {}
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
        @for (node, cell) in nodes.iter().zip(&cells) { (boxed(node, cell)) }
    };
    (drawing, (reach, height))
}

fn boxed(node: &Outline, cell: &Cell) -> Markup {
    let kind = match &*node.kind {
        "exec" => "command",
        "human" => "gate",
        kind => kind,
    };
    let remark =
        [kind].into_iter().chain(node.remarks.iter().map(String::as_str)).collect::<Vec<_>>().join(" · ");
    html! {
        g.node data-kind=(kind) transform=(format!("translate({} {})", cell.x - cell.size.0 / 2.0, cell.y)) {
            title { (line(&node.name, 200)) "\n" (line(&remark, 400)) }
            rect width=(cell.size.0) height=(cell.size.1) rx="7" {}
            text x="12" y="20" { (line(&node.name, 21)) }
            text.remark x="12" y="36" { (line(&remark, 28)) }
            @if let Some(inner) = &cell.inner {
                g transform=(format!("translate({} {})", PADDING.0, PADDING.1)) { (inner) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_graph_is_drawn_downwards_and_nothing_overlaps() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut nodes = vec![Outline::default(); rng.usize(1..12)];
            let count = nodes.len();
            nodes.iter_mut().for_each(|node| node.needs = (0..count).filter(|_| rng.u8(..5) == 0).collect());
            let mut cells = cells(&nodes);
            let (width, _) = place(&mut cells);
            for (index, cell) in cells.iter().enumerate() {
                assert!(cell.above.iter().all(|&above| cells[above].row + 1 == cell.row), "seed {seed}");
                assert!(cell.x >= cell.size.0 / 2.0 && cell.x + cell.size.0 / 2.0 <= width, "seed {seed}");
                let is_apart = |other: &Cell| (other.x - cell.x).abs() > (other.size.0 + cell.size.0) / 2.0;
                assert!(
                    cells[..index].iter().filter(|other| other.row == cell.row).all(is_apart),
                    "seed {seed}"
                );
            }
        }
    }
}
