//! The flags that the benchmarks have in common.

#[derive(clap::Args)]
pub struct Options {
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// Small and short runs: enough to show that everything works, too few to quote
    #[arg(long)]
    pub quick: bool,
}
