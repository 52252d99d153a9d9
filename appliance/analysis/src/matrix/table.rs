//! A matrix for the terminal. Columns are numbered, because names are too wide.

use std::fmt::{self, Display, Formatter};

use picket_model::text::Plain;

use super::report::{Access, Group, Matrix};
use crate::border::crosses_border;

impl Display for Matrix {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let names = |groups: &[Group]| -> Vec<String> {
            groups.iter().map(|g| Plain(&g.name).to_string()).collect()
        };
        let (rows, columns) = (names(&self.sources), names(&self.destinations));
        let is_square = rows == columns;
        let digits = columns.len().to_string().len();
        let label = |(name, number): (&String, usize)| match is_square {
            true => format!("{number:digits$} {name}"),
            false => name.clone(),
        };
        let labels: Vec<String> = rows.iter().zip(1..).map(label).collect();
        let corner = "from \\ to";
        let width = labels.iter().map(|label| label.chars().count().min(100));
        let width = width.fold(corner.len(), usize::max);

        write!(f, "{corner:width$} ")?;
        (1..=columns.len()).try_for_each(|number| write!(f, " {number:digits$} "))?;
        writeln!(f)?;
        let gap = " ".repeat(digits - 1);
        for ((label, source), cells) in labels.iter().zip(&self.sources).zip(&self.cells) {
            let mut line = format!("{label:width$} ");
            for (destination, &cell) in self.destinations.iter().zip(cells) {
                let crosses = crosses_border(source.cluster.as_ref(), destination.cluster.as_ref());
                let [open, close] = if crosses { [' ', ' '] } else { ['(', ')'] };
                let sign = match self.outcomes[cell as usize].access {
                    Access::All => 'Y',
                    Access::Some => '~',
                    Access::None => '-',
                };
                line += &gap;
                line.extend([open, sign, close]);
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        writeln!(f)?;
        if !is_square {
            for (name, number) in columns.iter().zip(1..) {
                writeln!(f, "{number:digits$} {name}")?;
            }
            writeln!(f)?;
        }
        writeln!(
            f,
            "Y all   ~ some ports, pods or requests   - none   ( ) would not cross the border"
        )?;
        writeln!(f, "Ports: {}", self.ports)
    }
}
