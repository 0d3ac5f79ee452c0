//! The operator's accent colour, and the shades of it in which text stays readable.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Color([u8; 3]);

/// One colour as a light or a dark page uses it.
pub struct Shades {
    /// For links, and behind a button's text.
    pub accent: Color,
    pub hover: Color,
    /// Behind what is selected.
    pub soft: Color,
    /// A button's text.
    pub on_accent: Color,
}

const WHITE: Color = Color([255; 3]);
const BLACK: Color = Color([0; 3]);
/// WCAG 2 asks for 4.5 at level AA.
const CONTRAST: f64 = 4.6;

impl Color {
    /// `#0a66c2`, `0A66C2`, `#06c` or `rgb(10, 102, 194)`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().trim_end_matches(';').to_ascii_lowercase();
        let channels: Vec<u8> = match text.strip_prefix("rgb(").and_then(|rest| rest.strip_suffix(')')) {
            Some(list) => {
                let numbers = list.split([',', ' ']).filter(|number| !number.is_empty());
                numbers.map(|number| number.parse().ok()).collect::<Option<_>>()?
            }
            None => match text.strip_prefix('#').unwrap_or(&text) {
                short if short.len() == 3 => {
                    hex::decode(short.chars().flat_map(|c| [c, c]).collect::<String>()).ok()?
                }
                digits => hex::decode(digits).ok()?,
            },
        };
        channels.try_into().ok().map(Self)
    }

    /// The greys are `--surface` and `--sunken` in the console's stylesheet.
    pub fn on_light(self) -> Shades {
        self.shades(WHITE, Self([0xf0, 0xf2, 0xf4]), BLACK)
    }

    pub fn on_dark(self) -> Shades {
        self.shades(Self([0x17, 0x1c, 0x23]), Self([0x20, 0x27, 0x30]), WHITE)
    }

    fn shades(self, surface: Self, sunken: Self, towards: Self) -> Shades {
        let soft = surface.mixed(self, 10);
        let is_readable = |shade: &Self| [surface, sunken, soft].iter().all(|it| shade.contrast(*it) >= CONTRAST);
        let accent = (0..100).map(|percent| self.mixed(towards, percent)).find(is_readable).unwrap_or(towards);
        Shades { accent, hover: accent.mixed(towards, 20), soft, on_accent: surface }
    }

    fn mixed(self, other: Self, percent: u16) -> Self {
        let channel = |at: usize| (u16::from(self.0[at]) * (100 - percent) + u16::from(other.0[at]) * percent) / 100;
        Self([0, 1, 2].map(|at| u8::try_from(channel(at)).unwrap_or(u8::MAX)))
    }

    fn contrast(self, other: Self) -> f64 {
        let (one, other) = (self.luminance() + 0.05, other.luminance() + 0.05);
        one.max(other) / one.min(other)
    }

    fn luminance(self) -> f64 {
        let [red, green, blue] = self.0.map(|channel| match f64::from(channel) / 255.0 {
            dim @ ..=0.04045 => dim / 12.92,
            value => ((value + 0.055) / 1.055).powf(2.4),
        });
        0.2126 * red + 0.7152 * green + 0.0722 * blue
    }
}

impl fmt::Display for Color {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", hex::encode(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_colour_is_read_as_people_copy_it() {
        for text in ["#0066cc", " 0066CC ", "#06c", "rgb(0, 102, 204)", "RGB(0 102 204);"] {
            assert_eq!(Color::parse(text), Some(Color([0, 102, 204])), "{text}");
        }
        for text in ["", "blue", "#0066", "#0066ccff", "rgb(0, 102, 256)", "rgb(1, 2)", "#06c}body{", "é0"] {
            assert_eq!(Color::parse(text), None, "{text}");
        }
    }

    #[test]
    fn contrast_is_that_of_wcag() {
        assert!((WHITE.contrast(BLACK) - 21.0).abs() < 0.001);
        assert!((WHITE.contrast(Color([0x76; 3])) - 4.54).abs() < 0.01);
    }

    #[test]
    fn every_colour_is_readable_on_the_stylesheets_grounds() {
        let sheet = include_str!("../../console/assets/base.css");
        let variable = |name: &str, theme: usize| {
            let rest = sheet.split(&format!("--{name}: ")).nth(theme + 1).unwrap();
            Color::parse(rest.split(';').next().unwrap()).unwrap()
        };
        let themes = [0, 1].map(|theme| ["ground", "surface", "sunken", "muted"].map(|name| variable(name, theme)));
        let steps = || (0..=255).step_by(17);
        for color in steps().flat_map(|r| steps().flat_map(move |g| steps().map(move |b| Color([r, g, b])))) {
            for (shades, [ground, surface, sunken, muted]) in [color.on_light(), color.on_dark()].iter().zip(themes) {
                for behind in [ground, surface, sunken, shades.soft, shades.on_accent] {
                    assert!(shades.accent.contrast(behind).min(shades.hover.contrast(behind)) >= 4.5, "{color}");
                }
                assert!(muted.contrast(shades.soft) >= 4.5, "{color}");
            }
        }
    }

    #[test]
    fn a_colour_that_is_readable_stays_as_it_is() {
        let color = Color([0x0a, 0x4f, 0xa0]);
        assert_eq!(color.on_light().accent, color);
    }
}
