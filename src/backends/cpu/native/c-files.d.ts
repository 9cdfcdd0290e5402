/** The build and the test runner both import a C file as its text. */
declare module "*.c" {
  const text: string;
  export default text;
}
