// What is known of one sign-in. It lives in memory only: a query may hold a raw value, so it must reach
// neither the address bar nor the browser's storage.

import { get } from "./api.js";

export class Session {
  #memory = new Map();

  constructor(me) {
    this.me = me;
  }

  may(right) {
    return this.me.rights.includes(right);
  }

  /** A view's state, which outlasts a visit to another view. */
  state(key, initial) {
    if (!this.#memory.has(key)) this.#memory.set(key, initial);
    return this.#memory.get(key);
  }

  /**
   * A table's catalog entries by column. Without the right `catalog` there are none.
   * The cached catalog is fetched again when `columnNames`, from a response, differ from the previous ones.
   */
  async columns(table, columnNames) {
    if (!this.may("catalog")) return new Map();
    const cache = this.state(`catalog ${table}`, {});
    const key = JSON.stringify(columnNames);
    if (cache.key !== key) {
      const columns = (await get("v1/catalog")).tables.find(({ name }) => name === table)?.columns ?? [];
      Object.assign(cache, { key, columns: new Map(columns.map((column) => [column.name, column])) });
    }
    return cache.columns;
  }
}
