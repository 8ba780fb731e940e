//! The planner's times against the cluster's size, on logarithmic axes.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use plotters::prelude::*;

/// One line of the chart.
pub struct Curve {
    pub name: String,
    pub points: Vec<Point>,
}

/// How long a plan took for a cluster with so many units.
pub struct Point {
    pub units: usize,
    pub time: Duration,
}

impl Point {
    fn coordinates(&self) -> (f64, f64) {
        let milliseconds = self.time.as_secs_f64() * 1e3;
        (self.units as f64, milliseconds)
    }
}

/// Writes the chart as an SVG file.
pub fn draw(file: &Path, curves: &[Curve]) -> Result<(), Box<dyn Error>> {
    let page = SVGBackend::new(file, (640, 380)).into_drawing_area();
    page.fill(&WHITE)?;
    let units = (1e2..2e5).log_scale();
    let milliseconds = (1e-2..1e4).log_scale();
    let mut chart = ChartBuilder::on(&page)
        .margin(16)
        .x_label_area_size(40)
        .y_label_area_size(60)
        .build_cartesian_2d(units, milliseconds)?;
    let two_decimals = |number: &f64| format!("{}", (number * 100.0).round() / 100.0);
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 15))
        .x_desc("units")
        .y_desc("milliseconds")
        .x_label_formatter(&two_decimals)
        .y_label_formatter(&two_decimals)
        .draw()?;
    for (index, Curve { name, points }) in curves.iter().enumerate() {
        let pen = Palette99::pick(index * 3).filled().stroke_width(2);
        let coordinates = points.iter().map(Point::coordinates);
        let line = chart.draw_series(LineSeries::new(coordinates, pen).point_size(3))?;
        line.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], pen));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(("sans-serif", 15))
        .background_style(WHITE)
        .draw()?;
    Ok(page.present()?)
}
