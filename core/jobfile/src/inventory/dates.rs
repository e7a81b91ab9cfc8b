//! Dates as people and spreadsheets write them. Only RFC 3339 keeps its time of day.

use jiff::{Span, civil::Date};
use orch_core::{Timestamp, model::inventory::DateOrder};

use crate::problem::quoted;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const SPREADSHEET_DAY_ZERO: Date = Date::constant(1899, 12, 30);

/// The runs of digits before any time of day, and the month if it is named.
fn parts(text: &str) -> (Vec<&str>, Option<i32>) {
    let date = match text.split_once(':') {
        Some((start, _)) => start.trim_end_matches(|c: char| c.is_ascii_digit()),
        None => text,
    };
    let is_in = |month: &&str| {
        let mut words = date.split(|c: char| !c.is_ascii_alphabetic());
        words.any(|word| word.get(..3).is_some_and(|start| start.eq_ignore_ascii_case(month)))
    };
    let numbers = date.split(|c: char| !c.is_ascii_digit()).filter(|run| !run.is_empty());
    (numbers.collect(), MONTHS.iter().position(is_in).map(|at| at as i32 + 1))
}

/// The order that a source's dates show, if those that can be read only one way all agree.
pub(super) fn order_of<'a>(dates: impl Iterator<Item = &'a str>) -> Option<DateOrder> {
    let mut shown = dates.filter_map(|text| match parts(text) {
        (numbers, None) if numbers.len() == 3 && numbers[0].len() <= 2 => {
            evident_order(numbers[0].parse().ok()?, numbers[1].parse().ok()?)
        }
        _ => None,
    });
    shown.next().filter(|first| shown.all(|other| other == *first))
}

fn evident_order(first: i32, second: i32) -> Option<DateOrder> {
    match (first > 12, second > 12) {
        (true, _) => Some(DateOrder::DayFirst),
        (_, true) => Some(DateOrder::MonthFirst),
        _ => None,
    }
}

/// None for a date before 1970, which is how Go writes that there is none.
pub(super) fn read(text: &str, order: Option<DateOrder>) -> Result<Option<Timestamp>, String> {
    let time = match text.parse::<jiff::Timestamp>() {
        Ok(time) => Some(time),
        Err(_) => day(text, order)?.and_then(|day| Some(day.in_tz("UTC").ok()?.timestamp())),
    };
    match time {
        Some(time) => Ok(time.as_millisecond().try_into().ok().map(Timestamp)),
        // A common way to write "never", and past what can be a timestamp.
        None if text.contains("9999") => {
            Ok(Some(Timestamp(jiff::Timestamp::MAX.as_second() as u64 * 1000)))
        }
        None => Err(format!("{} is not a date such as 2030-01-31", quoted(text))),
    }
}

fn day(text: &str, order: Option<DateOrder>) -> Result<Option<Date>, String> {
    let (runs, month) = parts(text);
    let Ok(numbers) = runs.iter().map(|run| run.parse()).collect::<Result<Vec<i32>, _>>() else {
        return Ok(None);
    };
    let (year, month, day) = match (&numbers[..], month, runs.first().map(|run| run.len())) {
        (&[days] | &[days, _], None, Some(5)) => {
            return Ok(SPREADSHEET_DAY_ZERO.checked_add(Span::new().days(days)).ok());
        }
        (&[packed], None, Some(8)) => (packed / 10_000, packed / 100 % 100, packed % 100),
        (&[year, month, day], None, Some(4)) => (year, month, day),
        (&[year, day], Some(month), Some(4)) | (&[day, year], Some(month), _) => (year, month, day),
        (&[first, second, year], None, _) => {
            let dotted = text.contains('.').then_some(DateOrder::DayFirst);
            match order.or(evident_order(first, second)).or(dotted) {
                Some(DateOrder::DayFirst) => (year, second, first),
                None if first != second => {
                    let fix = "add `dates: day-first` or `dates: month-first` to the source";
                    return Err(format!("{} can be read in two ways; {fix}", quoted(text)));
                }
                _ => (year, first, second),
            }
        }
        _ => return Ok(None),
    };
    let is_short = runs.last().is_some_and(|run| run.len() == 2) && runs[0].len() <= 2;
    let year = if is_short { year + 2000 } else { year };
    let date =
        || Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok();
    Ok(date())
}
