//! The planner's times against the cluster's size, on logarithmic axes.

use std::path::Path;

use plotters::prelude::*;

/// A name, and the milliseconds for each number of units.
pub type Curve = (String, Vec<(f64, f64)>);

pub fn draw(file: &Path, curves: &[Curve]) -> crate::Result<()> {
    let page = SVGBackend::new(file, (640, 380)).into_drawing_area();
    page.fill(&WHITE)?;
    let (units, times) = ((1e2..2e5).log_scale(), (1e-2..1e4).log_scale());
    let mut chart = ChartBuilder::on(&page)
        .margin(16)
        .x_label_area_size(40)
        .y_label_area_size(60)
        .build_cartesian_2d(units, times)?;
    let plain = |number: &f64| format!("{}", (number * 100.0).round() / 100.0);
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 15))
        .x_desc("units")
        .y_desc("milliseconds")
        .x_label_formatter(&plain)
        .y_label_formatter(&plain)
        .draw()?;
    for (index, (name, points)) in curves.iter().enumerate() {
        let pen = Palette99::pick(index * 3).filled().stroke_width(2);
        let line = chart.draw_series(LineSeries::new(points.clone(), pen).point_size(3))?;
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
