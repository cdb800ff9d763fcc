//! The shape that Grid Engine's XML documents share.

use std::fmt::Display;
use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesEnd, BytesStart, BytesText, Event};

use crate::wording::printable;

const SCHEMAS: &str = "http://arc.liv.ac.uk/repos/darcs/sge/source/dist/util/resources/schemas";

pub struct Xml<'a>(Writer<&'a mut dyn Write>);

type Attributes<'a> = &'a [(&'a str, &'a str)];

pub fn document(
    out: &mut dyn Write,
    root: &str,
    schema: Option<&str>,
    contents: impl FnOnce(&mut Xml<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mut xml = Xml(Writer::new_with_indent(out, b' ', 2));
    xml.0
        .write_event(Event::Decl(BytesDecl::from_start(BytesStart::from_content("xml version='1.0'", 3))))?;
    let mut start = BytesStart::from_content(format!("{root} "), root.len());
    schema.inspect(|schema| start.push_attribute(("xmlns:xsd", &*format!("{SCHEMAS}/{schema}.xsd"))));
    xml.within(start, root, contents)?;
    writeln!(xml.0.get_mut())
}

impl Xml<'_> {
    fn within(
        &mut self,
        start: BytesStart<'_>,
        name: &str,
        contents: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        self.0.write_event(Event::Start(start))?;
        contents(self)?;
        self.0.write_event(Event::End(BytesEnd::new(name)))
    }

    pub fn group(
        &mut self,
        name: &str,
        attributes: Attributes<'_>,
        contents: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        self.within(BytesStart::new(name).with_attributes(attributes.iter().copied()), name, contents)
    }

    pub fn value(&mut self, name: &str, value: impl Display) -> io::Result<()> {
        self.labelled(name, &[], value)
    }

    /// XML has no way to write most control characters, or these two others.
    pub fn labelled(
        &mut self,
        name: &str,
        attributes: Attributes<'_>,
        value: impl Display,
    ) -> io::Result<()> {
        let text = value.to_string().replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
        self.group(name, attributes, |xml| xml.0.write_event(Event::Text(BytesText::new(&printable(&text)))))
    }
}
