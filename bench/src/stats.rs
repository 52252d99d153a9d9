//! Order statistics. On a shared machine a few runs are outliers, which would distort a mean.

/// The value that a share `q` of `samples` do not exceed, by the nearest rank.
///
/// # Panics
/// If there are no samples.
pub fn quantile(samples: &[f64], q: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (q * sorted.len() as f64).ceil() as usize;
    sorted[rank.clamp(1, sorted.len()) - 1]
}

pub fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}

/// Compares interleaved runs round by round, so that a slow period counts against both sides.
pub fn median_ratio(ours: &[f64], theirs: &[f64]) -> f64 {
    let ratios: Vec<_> = ours.iter().zip(theirs).map(|(a, b)| a / b).collect();
    median(&ratios)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_go_by_nearest_rank() {
        let samples: Vec<_> = (1..=100).rev().map(f64::from).collect();
        assert_eq!(
            [0.0, 0.5, 0.99, 1.0].map(|q| quantile(&samples, q)),
            [1.0, 50.0, 99.0, 100.0]
        );
    }

    #[test]
    fn ratios_pair_up_rounds() {
        assert_eq!(median_ratio(&[2.0, 20.0, 3.0], &[1.0, 10.0, 30.0]), 2.0);
    }
}
