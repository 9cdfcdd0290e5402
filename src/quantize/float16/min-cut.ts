/** The minimum cut of a network, by Dinic's algorithm. */

export class Network {
  /** The edges that leave each vertex. Edge `e ^ 1` is the reverse of edge `e`. */
  private readonly leaving: number[][] = [];
  private readonly heads: number[] = [];
  /** How much more each edge can carry. */
  private readonly room: number[] = [];

  addVertex(): number {
    return this.leaving.push([]) - 1;
  }

  addEdge(from: number, to: number, capacity = Number.POSITIVE_INFINITY): void {
    this.leaving[from].push(this.heads.push(to) - 1);
    this.leaving[to].push(this.heads.push(from) - 1);
    this.room.push(capacity, 0);
  }

  /**
   * For each vertex, whether it lies on the source's side. Of the cheapest cuts, this one has the fewest vertices there.
   * Every path from the source to the sink must have an edge of finite capacity.
   */
  cut(source: number, sink: number): boolean[] {
    for (;;) {
      const distances = this.distancesFrom(source);
      if (distances[sink] < 0) return Array.from(distances, (distance) => distance >= 0);
      this.fillShortestPaths(source, sink, distances);
    }
  }

  /** Along edges that have room. It is -1 for a vertex that those do not reach. */
  private distancesFrom(source: number): Int32Array {
    const distances = new Int32Array(this.leaving.length).fill(-1);
    distances[source] = 0;
    const queue = [source];
    for (const vertex of queue) {
      for (const edge of this.leaving[vertex]) {
        const head = this.heads[edge];
        if (this.room[edge] === 0 || distances[head] >= 0) continue;
        distances[head] = distances[vertex] + 1;
        queue.push(head);
      }
    }
    return distances;
  }

  private fillShortestPaths(source: number, sink: number, distances: Int32Array): void {
    const { leaving, heads, room } = this;
    const tried = new Int32Array(leaving.length);
    const path: number[] = [];
    for (;;) {
      const vertex = path.length > 0 ? heads[path[path.length - 1]] : source;
      const edge = leaving[vertex].at(tried[vertex]);
      if (vertex === sink) {
        const amount = path.reduce((least, used) => Math.min(least, room[used]), Number.POSITIVE_INFINITY);
        for (const used of path.splice(0)) {
          room[used] -= amount;
          room[used ^ 1] += amount;
        }
      } else if (edge === undefined) {
        const last = path.pop();
        if (last === undefined) return;
        tried[heads[last ^ 1]]++;
      } else if (room[edge] > 0 && distances[heads[edge]] === distances[vertex] + 1) {
        path.push(edge);
      } else {
        tried[vertex]++;
      }
    }
  }
}
