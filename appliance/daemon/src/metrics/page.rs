//! The samples of one scrape, in Prometheus's text format.

use picket_model::text::Plain;
use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

#[derive(Default)]
pub struct Page(Vec<MetricFamily>);

/// The samples of one metric.
pub struct Family<'p>(&'p mut MetricFamily);

impl Page {
    pub fn counter(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family(MetricType::COUNTER, name, help)
    }

    pub fn gauge(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family(MetricType::GAUGE, name, help)
    }

    fn family(&mut self, kind: MetricType, name: &str, help: &str) -> Family<'_> {
        let mut family = MetricFamily::default();
        family.set_name(format!("picket_{name}"));
        family.set_help(help.into());
        family.set_field_type(kind);
        Family(self.0.push_mut(family))
    }

    pub fn encode(mut self) -> prometheus::Result<String> {
        self.0.retain(|family| !family.get_metric().is_empty());
        TextEncoder::new().encode_to_string(&self.0)
    }
}

impl Family<'_> {
    /// Control characters in label values are escaped, since the text format passes most through.
    pub fn add(&mut self, labels: &[(&str, &str)], value: impl Sample) -> &mut Self {
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(Plain(value).to_string());
            pair
        };
        let mut metric = Metric::from_label(labels.iter().map(pair).collect());
        if self.0.get_field_type() == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value.into_f64());
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value.into_f64());
            metric.set_gauge(gauge);
        }
        self.0.mut_metric().push(metric);
        self
    }
}

/// What can be a sample's value.
pub trait Sample {
    fn into_f64(self) -> f64;
}

impl Sample for f64 {
    fn into_f64(self) -> f64 {
        self
    }
}

impl Sample for u64 {
    fn into_f64(self) -> f64 {
        self as f64
    }
}

impl Sample for usize {
    fn into_f64(self) -> f64 {
        self as f64
    }
}

impl Sample for bool {
    fn into_f64(self) -> f64 {
        self.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_control_character_in_a_label_reaches_the_page() {
        let controls: String = ('\0'..='\u{9f}').filter(|c| c.is_control()).collect();
        let mut page = Page::default();
        page.gauge("example", "An example.")
            .add(&[("name", &controls)], true)
            .add(&[("name", "é\x1b[2J\"")], true);
        let text = page.encode().unwrap();
        assert_eq!(
            text.matches(char::is_control).collect::<String>(),
            "\n".repeat(4)
        );
        assert!(text.contains(r#"{name="é\\u{1b}[2J\""} 1"#), "{text}");
    }
}
