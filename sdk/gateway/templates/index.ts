// What the rest of the gateway needs of templates.
export { findTemplate, removeTemplate, type Template } from './catalog.js';
export { startTemplate } from './start.js';
