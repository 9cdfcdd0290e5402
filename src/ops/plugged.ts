/**
 * The names of the operators that plugins have added. It stands apart from the registry so that a stored plan, which
 * loads no operator, can ask: no plan is stored or served while there are any, as nothing can vouch for a plugin's code.
 */
export const PLUGIN_OPERATORS = new Set<string>();
