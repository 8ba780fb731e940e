//! Working out which files of a crate depend on which.
//!
//! A file depends on another if its code names an item that the other defines, directly or through
//! re-exports. A `mod` line, a re-export and test code are not dependencies. A method call is not
//! seen, because only the compiler knows which type it is made on.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Item, Token, UseTree, Visibility};

/// The names in a path such as `crate::placement::plan`.
type Names = Vec<String>;

/// For each file, the files that it depends on, each with one name that it takes from there.
pub type Dependencies = BTreeMap<PathBuf, BTreeMap<PathBuf, String>>;

#[derive(Default)]
struct Module {
    file: PathBuf,
    defined: BTreeSet<String>,
    /// What each `use` has brought into scope, re-exports included.
    imported: BTreeMap<String, Names>,
    /// The modules of which everything has been imported.
    globs: Vec<Names>,
    /// The paths in its code and in its private imports.
    mentioned: Vec<Names>,
}

/// Modules by their paths from the crate's root.
#[derive(Default)]
struct Crate(BTreeMap<Names, Module>);

#[derive(Clone)]
enum Target {
    Module(Names),
    ItemIn(PathBuf),
}

pub fn dependencies(root_file: &Path) -> Dependencies {
    let mut modules = Crate::default();
    modules.read_file(Names::new(), root_file, root_file.parent().unwrap());
    let mut dependencies = Dependencies::new();
    for (path, module) in &modules.0 {
        let of_file = dependencies.entry(module.file.clone()).or_default();
        for names in &module.mentioned {
            if let Some(Target::ItemIn(file)) = modules.resolve(path, names, 0)
                && file != module.file
            {
                of_file.insert(file, names.join("::"));
            }
        }
    }
    dependencies
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

fn name_defined_by(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

impl Crate {
    /// `folder` is where the files of the module's children are.
    fn read_file(&mut self, path: Names, file: &Path, folder: &Path) {
        let syntax = syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap();
        self.read_items(path, file, folder, &syntax.items);
    }

    fn read_items(&mut self, path: Names, file: &Path, folder: &Path, items: &[Item]) {
        let mut module = Module { file: file.to_owned(), ..Module::default() };
        for item in items {
            let Item::Mod(child) = item else {
                module.defined.extend(name_defined_by(item));
                module.visit_item(item);
                continue;
            };
            if is_test_only(&child.attrs) {
                continue;
            }
            let name = child.ident.to_string();
            let folder = folder.join(&name);
            let path = [&path[..], &[name]].concat();
            if let Some((_, items)) = &child.content {
                self.read_items(path, file, &folder, items);
            } else if folder.join("mod.rs").exists() {
                self.read_file(path, &folder.join("mod.rs"), &folder);
            } else {
                self.read_file(path, &folder.with_extension("rs"), &folder);
            }
        }
        self.0.insert(path, module);
    }

    /// What a path means inside a module. It is `None` for a local name or another crate's.
    fn resolve(&self, inside: &Names, names: &[String], depth: usize) -> Option<Target> {
        let mut target = Target::Module(inside.clone());
        for (index, name) in names.iter().enumerate() {
            let Target::Module(module) = &target else { break };
            let is_last = index + 1 == names.len();
            target = self.look_up(module, name, is_last, depth)?;
        }
        Some(target)
    }

    fn look_up(&self, path: &Names, name: &str, is_last: bool, depth: usize) -> Option<Target> {
        // An import such as `use glob::glob` would otherwise be followed for ever.
        const DEEPEST_IMPORT: usize = 8;
        match name {
            "crate" => return Some(Target::Module(Names::new())),
            "self" => return Some(Target::Module(path.clone())),
            "super" => return Some(Target::Module(path.split_last()?.1.to_vec())),
            _ if depth > DEEPEST_IMPORT => return None,
            _ => {}
        }
        let module = self.0.get(path)?;
        let child = [&path[..], &[name.to_owned()]].concat();
        let child = self.0.contains_key(&child).then_some(Target::Module(child));
        // A function may have the name of a module, and only the module can be looked into.
        if !is_last && child.is_some() {
            return child;
        }
        if module.defined.contains(name) {
            return Some(Target::ItemIn(module.file.clone()));
        }
        if let Some(source) = module.imported.get(name) {
            return self.resolve(path, source, depth + 1);
        }
        let in_glob =
            |glob: &Names| self.resolve(path, &[&glob[..], &[name.into()]].concat(), depth + 1);
        child.or_else(|| module.globs.iter().find_map(in_glob))
    }
}

impl Module {
    fn import(&mut self, prefix: &[String], tree: &UseTree, visibility: &Visibility) {
        let (source, alias) = match tree {
            UseTree::Name(name) => (&name.ident, &name.ident),
            UseTree::Rename(rename) => (&rename.ident, &rename.rename),
            UseTree::Glob(_) => return self.globs.push(prefix.to_vec()),
            UseTree::Path(path) => {
                let prefix = [prefix, &[path.ident.to_string()]].concat();
                return self.import(&prefix, &path.tree, visibility);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(prefix, tree, visibility));
            }
        };
        let source = [prefix, &[source.to_string()]].concat();
        if matches!(visibility, Visibility::Inherited) {
            self.mentioned.push(source.clone());
        }
        let alias =
            if alias == "self" { prefix.last().unwrap().clone() } else { alias.to_string() };
        self.imported.insert(alias, source);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if !is_test_only(&item.attrs) {
            self.import(&[], &item.tree, &item.vis);
        }
    }

    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        if !is_test_only(&item.attrs) {
            visit::visit_item_impl(self, item);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentioned.push(path.segments.iter().map(|part| part.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// The arguments of a macro are only tokens, but those of most macros parse as expressions.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let arguments = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        for argument in arguments.iter().flatten() {
            self.visit_expr(argument);
        }
        visit::visit_macro(self, call);
    }
}
